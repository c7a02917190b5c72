"""Compares the definitions of the onnx package's ops with what the importer accepts.

Usage: python tests/peers/onnx_opsets.py BUILD/libweft.so

For each op that Weft supports, in each opset since the op began, it imports a node with all of
the definition's inputs, outputs and attributes. What the importer refuses must be exactly what the
tables below list. A definition newer than REVIEWED_OPSET fails the check: read what it changes,
make the importer follow or refuse that, and then raise both this number and WF_NEWEST_OPSET.
"""

import ctypes as c
import re
import sys
from collections import defaultdict

from binding import WeftError
from onnx.defs import OpSchema
from onnx_driver import Model

import onnx
from onnx import helper

REVIEWED_OPSET = 29
FEWEST_OPS = 100

# The ops whose early definitions meant something else, and the opset from which Weft reads them.
FIRST_OPSETS = {
    **dict.fromkeys(("GlobalLpPool", "LpPool", "Pad", "Split"), 2),
    "Reshape": 5,
    **dict.fromkeys(("Cast", "Selu", "Tile"), 6),
    **dict.fromkeys(("BatchNormalization", "Dropout", "GRU", "LSTM", "PRelu", "RNN"), 7),
    "Upsample": 7,
    "Resize": 11,
}

# The attributes and outputs that Weft refuses by name, in any opset that has them.
LACKING = {
    *(f"Constant with {name}" for name in ("sparse_value", "value_string", "value_strings")),
    *(f"{op} with clip" for op in ("GRU", "LSTM", "RNN")),
    "output 3 of BatchNormalization",
    "output 4 of BatchNormalization",
}

# Attributes that opset 7 removed from many ops, and that Weft refuses in all of them.
REMOVED = re.compile(r" with (axis|broadcast|consumed_inputs)$")

# A value for attributes that have no default, by type.
SAMPLES = {"INT": 1, "FLOAT": 1.0, "STRING": "", "INTS": [1], "FLOATS": [1.0], "STRINGS": [""]}


def sample(attribute: OpSchema.Attribute) -> onnx.AttributeProto:
    if attribute.default_value.name:
        return attribute.default_value
    tensor = helper.make_tensor("", onnx.TensorProto.FLOAT, [1], [1])
    return helper.make_attribute(attribute.name, SAMPLES.get(attribute.type.name, tensor))


def full_model(schema: OpSchema, opset: int) -> bytes:
    outputs = [f"y{i}" for i in range(len(schema.outputs))]
    node = helper.make_node(schema.name, ["x"] * len(schema.inputs), outputs)
    node.attribute.extend(map(sample, schema.attributes.values()))
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    graph = helper.make_graph([node], "", [x], [onnx.ValueInfoProto(name=y) for y in outputs])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
    return bytes(model.SerializeToString())


def refusals(library: c.CDLL, schema: OpSchema, opset: int) -> set[str]:
    """What the importer lacks for that definition. Whether the inputs suit it does not matter."""
    try:
        with Model(library, full_model(schema, opset)):
            return set()
    except WeftError as error:
        if "takes at most" in str(error):
            return {f"the inputs of {schema.name}"}
        listed = re.match(r"memory: Weft does not support (.*)", str(error))
        return set(listed[1].split("; ")) if listed else set()


def check_op(library: c.CDLL, versions: dict[int, OpSchema], lacking: set[str]) -> list[str]:
    """The faults of a supported op. It adds what is refused by name to `lacking`."""
    name = versions[min(versions)].name
    faults = [f"{name} changed in opset {v}" for v in versions if v > REVIEWED_OPSET]
    for opset in range(min(versions), REVIEWED_OPSET + 1):
        schema = versions[max(v for v in versions if v <= opset)]
        refused = refusals(library, schema, opset)
        for_its_opset = any("opset" in each for each in refused)
        if for_its_opset != (opset < FIRST_OPSETS.get(name, 1)):
            faults.append(f"{name} is {'refused' if for_its_opset else 'read'} in opset {opset}")
        if not for_its_opset:
            lacking |= {each for each in refused if opset >= 7 or not REMOVED.search(each)}
    return faults


def check(library: c.CDLL) -> bool:
    history: dict[str, dict[int, OpSchema]] = defaultdict(dict)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            history[schema.name][schema.since_version] = schema
    supported = [
        versions
        for name, versions in sorted(history.items())
        if name not in refusals(library, versions[max(versions)], REVIEWED_OPSET)
    ]
    lacking: set[str] = set()
    faults = [fault for versions in supported for fault in check_op(library, versions, lacking)]
    faults += [f"{each} is refused" for each in sorted(lacking - LACKING)]
    faults += [f"{each} is listed as lacking, but is read" for each in sorted(LACKING - lacking)]
    if len(supported) < FEWEST_OPS:
        faults.append(f"only {len(supported)} ops are supported")
    for fault in faults:
        print(f"FAILED: {fault}")
    print(
        f"onnx {onnx.__version__}: {sum(map(len, supported))} definitions of {len(supported)} ops "
        f"were compared, and {len(faults)} failed"
    )
    return not faults


if __name__ == "__main__":
    sys.exit(0 if check(c.CDLL(sys.argv[1])) else 1)
