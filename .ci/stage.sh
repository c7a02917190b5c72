# shellcheck shell=bash
# How each stage starts. Stages run from the root, and build under build-ci.
set -euo pipefail
source scripts/common.sh
export NINJA_STATUS='[%f/%t %es] '

# project_files [PATTERN...]: tracked files and new ones, each followed by a zero byte.
project_files() {
    git -c safe.directory="$PWD" ls-files -z --cached --others --exclude-standard -- "$@"
}
