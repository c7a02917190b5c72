# shellcheck shell=bash disable=SC2034,SC2154
# The parts of scripts/gpu-check, which defines `stage`, `left_out` and the settings used here.

# The unproven paths are read from their table, so that none can be forgotten.
mapfile -t paths < <(sed -n 's/.*{"\([a-z_]*\)", WF_CUDA_.*/\1/p' src/cuda/unproven.c)
all_parts=(ops models module "${paths[@]}" sanitizer steps large norms kernels)

rehearsing() {
    [[ $mode == rehearse ]]
}

# targets_for PART...
targets_for() {
    local part names=(weft_cuda)
    for part; do
        case $part in
        ops) names+=(test_ops) ;;
        models) names+=(test_nn test_exec test_io test_formats test_golden) ;;
        module) names+=(test_cuda_on_gpu) ;;
        sanitizer) names+=(test_nn test_cuda_on_gpu) ;;
        steps | large) names+=(weft-bench) ;;
        norms | kernels) names+=(cuda_kernel_times) ;;
        *) names+=(test_ops test_nn test_cuda_on_gpu weft-bench) ;;
        esac
    done
    if rehearsing; then
        names+=(weft_cuda_sim cuda_census cuda_kernel_times_rehearsal test_cuda_on_gpu_rehearsal)
    fi
    echo "${names[*]}"
}

# suites TITLE PATHS PATTERN SAMPLE: CTest's suites, with those paths on. A rehearsal runs the sample.
# Making a CUDA context takes longer than most tests, so a suite is one process.
suites() {
    local pattern=$3
    ! rehearsing || pattern=$4
    lines=25 stage "$1" env CK_FORK=no WEFT_CUDA_UNPROVEN="$2" ctest --test-dir "$build" \
        --parallel 4 --output-on-failure --no-tests=error -R "$pattern"
}

# module_tests TITLE SUITE [TEST]: from tests/cuda. Each sets the paths that it needs.
module_tests() {
    local program=$build/tests/test_cuda_on_gpu
    ! rehearsing || program+=_rehearsal
    stage "$1" "$program" "${@:2}"
}

# timed TITLE TABLE "WORKLOADS" "PRECISIONS" [OPTION OF bench/gpu_compare.py...]
timed() {
    local names chosen options=(--build "$build" --torch "${WEFT_TORCH:-python3}" --jax "${WEFT_JAX:-python3}")
    read -ra names <<<"${workloads[*]:-$3}"
    read -ra chosen <<<"${precisions[*]:-$4}"
    ! rehearsing || options+=(--rehearse --rounds 1 --seconds 0)
    lines=400 stage "$1" python3 bench/gpu_compare.py "$2" "${names[@]}" --precisions "${chosen[@]}" \
        "${options[@]}" "${@:5}"
}

# An unproven path passes if its own tests do, and the ops and models do with it on. The parts `ops`
# and `models` are the same tests with it off. Paths share suites, so `own` picks tests by name.
check_path() {
    local path=$1 suite own names name timings types
    case $path in
    epilogues)
        suite=fusions own='product|relu|bias|cublaslt_is_told'
        timings="mlp mlp-large gpt-large" types="f32 tf32 bf16"
        ;;
    attention) suite=tensor_paths own='attention|scores|hidden' timings="gpt gpt-large" types=bf16 ;;
    convolution) suite=tensor_paths own=convolution timings=cnn types="tf32 bf16" ;;
    last_block) suite=fusions own=last_block timings="mlp gpt" types="f32 bf16" ;;
    *) suite=fusions own='^$' ;;
    esac
    mapfile -t names < <(sed -n 's/^[A-Z_]*TEST(\([a-z0-9_]*\).*/\1/p' tests/cuda/test_$suite.c | grep -E "$own")
    if ((${#names[@]} == 0)); then
        stage "Finding the tests of $path, which check_path() must name" false
        return
    fi
    ! rehearsing || timings=tiny
    for name in "${names[@]}"; do
        module_tests "$path: $name" $suite "$name"
    done
    suites "Ops and models with $path on" "$path" '^(ops/|nn/(devices|mixed_precision)$)' '^ops/loss_masks$'
    timed "Steps with $path off and on" steps "$timings" "$types" --paths "$path" --peers
}

check_with_sanitizer() {
    local tool suite sanitizer=(compute-sanitizer --error-exitcode 1 --target-processes all --tool)
    if rehearsing; then
        left_out compute-sanitizer "it needs a GPU"
        return
    fi
    for tool in memcheck racecheck; do
        stage "$tool of training" env CK_FORK=no "${sanitizer[@]}" $tool "$build/tests/test_nn" devices
        for suite in kernel_strategies fusions tensor_paths; do
            stage "$tool of $suite" env CK_FORK=no "${sanitizer[@]}" $tool \
                "$build/tests/test_cuda_on_gpu" $suite
        done
    done
}

# One such step would keep the CPU for minutes, so each runner only works out its shapes.
rehearse_large() {
    local name
    lines=5 stage "Weft's launches for mlp-large" "$build/tests/cuda_census" mlp-large --dry
    left_out "Weft's launches for gpt-large" "it needs more memory than the simulator has"
    for name in mlp-large gpt-large; do
        stage "JAX's shapes for $name" "${WEFT_JAX:-python3}" bench/jax_peer.py $name --shapes-only
    done
    stage "PyTorch's shapes" "${WEFT_TORCH:-python3}" bench/torch_gpu_peer.py mlp-large gpt-large \
        --shapes-only
    left_out "Timing the large steps" "they need a GPU"
}

run_part() {
    local suite small="tiny mlp cnn gpt" types="f32 bf16" norms="" profiled="gpt mlp-large gpt-large"
    ! rehearsing || small=tiny types=bf16 norms=layernorm-64x128-bf16 profiled=tiny
    case $1 in
    ops) suites "Op table and op suites" "" '^ops/' '^ops/(softmax|norm_errors)$' ;;
    models) suites "Training against the CPU, plans and checkpoints" "" \
        '^(nn|exec|io|formats|golden)/' '^nn/norm_layers$' ;;
    module)
        for suite in device_tensors running sharing kernel_strategies strategies fusions tensor_paths; do
            if rehearsing && [[ $suite =~ ^(strategies|fusions|tensor_paths)$ ]]; then
                left_out "tests/cuda: $suite" "it is slow on the simulator"
            else
                module_tests "tests/cuda: $suite" $suite
            fi
        done
        ;;
    sanitizer) check_with_sanitizer ;;
    steps) timed "Small steps beside the peers" steps "$small" "$types" ;;
    large)
        if rehearsing; then
            rehearse_large
        else
            timed "Large steps beside the peers" steps "mlp-large gpt-large" "f32 tf32 bf16"
        fi
        ;;
    norms) timed "Norms by device events" norms "$norms" f32 ;;
    kernels) timed "Kernels by device events" kernels "$profiled" "$types" ;;
    *) check_path "$1" ;;
    esac
}
