"""Compares examples/gpt2 with the transformers library.

Usage: python tests/peers/gpt2.py BUILD MODEL_FOLDER...

Each folder is a download of distilbert/distilgpt2 or openai-community/gpt2. Exits with 77, for
"skipped", if one of them, PyTorch or transformers is absent.
"""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SKIPPED = 77
PROMPTS = ("The quickest way to train a network is", "Café «naïve» 猫 1999 isn't\n\n  here, and")
NEW_TOKENS, STEPS, BATCH, LENGTH, RATE = 30, 10, 2, 16, 5e-5
LOGIT_TOLERANCE, LOSS_TOLERANCE, MOST_MEMORY = 1e-3, 1e-3, 1.2

# A child's peak starts from its parent's size, so a small process of its own has to start it.
PEAK_KILOBYTES = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def report(passed: bool, finding: str) -> bool:
    print("ok  " if passed else "FAIL", finding, flush=True)
    return passed


def run(*command: object) -> "subprocess.CompletedProcess[bytes]":
    plain_locale = {**os.environ, "LC_ALL": "C"}
    done = subprocess.run(list(map(str, command)), capture_output=True, env=plain_locale)
    if done.returncode:
        sys.exit(done.stderr.decode(errors="replace"))
    return done


def check_prompt(gpt2: list[object], prompt: str, model: Any, tokenizer: Any, work: Path) -> bool:
    import numpy as np

    path = work / "logits.npy"
    text = run(*gpt2, "--prompt", prompt, "--tokens", NEW_TOKENS, "--logits", path).stdout
    inputs = tokenizer(prompt, return_tensors="pt")
    error = np.abs(np.load(path) - model(**inputs).logits.detach().numpy()).max()
    tokens = model.generate(
        **inputs, max_new_tokens=NEW_TOKENS, do_sample=False, pad_token_id=tokenizer.eos_token_id
    )[0, inputs.input_ids.shape[1] :]
    expected = tokenizer.decode(tokens, skip_special_tokens=True) + "\n"
    close = report(error <= LOGIT_TOLERANCE, f"logits differ by {error:.1e}")
    return report(text.decode(errors="replace") == expected, f"greedy text {expected!r}") and close


def check_fine_tuning(gpt2: list[object], model: Any, tokenizer: Any) -> bool:
    import torch

    flags = ("--steps", STEPS, "--batch", BATCH, "--length", LENGTH, "--learning-rate", RATE)
    log = run(*gpt2, "--fine-tune", __file__, *flags, "--tokens", 0).stderr.decode()
    losses = [float(number) for number in re.findall(r"loss (\S+)", log)]
    text = Path(__file__).read_text(encoding="utf-8")
    tokens = torch.tensor(tokenizer.backend_tokenizer.encode(text).ids)
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE, fused=True)
    expected = []
    for step in range(STEPS):
        window = tokens[step * BATCH * LENGTH :][: BATCH * LENGTH + 1]
        logits = model(window[:-1].view(BATCH, LENGTH)).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), window[1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    errors = [abs(ours - theirs) for ours, theirs in zip(losses, expected, strict=True)]
    close = all(error <= LOSS_TOLERANCE for error in errors)
    return report(close, f"{STEPS} fine-tuning losses differ by {max(errors):.1e}")


def check_memory(gpt2: list[object], model: Any) -> bool:
    peak = 1024 * int(run(sys.executable, "-c", PEAK_KILOBYTES, *gpt2, "--tokens", 5).stdout)
    ratio = peak / sum(parameter.nbytes for parameter in model.parameters())
    return report(ratio <= MOST_MEMORY, f"loading and generating peak at {ratio:.2f} x the weights")


def check_model(build: Path, folder: Path) -> bool:
    import torch
    import transformers

    print(folder)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).eval()  # no dropout
    gpt2: list[object] = [build / "examples" / "gpt2", "--model", folder]
    results = [check_memory(gpt2, model)]
    with tempfile.TemporaryDirectory() as work:
        results += [check_prompt(gpt2, each, model, tokenizer, Path(work)) for each in PROMPTS]
    return check_fine_tuning(gpt2, model, tokenizer) and all(results)


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    build, *folders = map(Path, sys.argv[1:])
    absent = [name for name in ("torch", "transformers") if not importlib.util.find_spec(name)]
    absent += [str(folder) for folder in folders if not (folder / "model.safetensors").exists()]
    if absent or not folders:
        print("skipped, for lack of", ", ".join(absent) or "a model folder")
        return SKIPPED
    results = [check_model(build, folder) for folder in folders]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
