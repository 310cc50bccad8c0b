# Like the real toolkit's script, this lies beside the versions and puts the kernel compiler on PATH.
ASCEND_TOOLKIT_HOME=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/latest
export ASCEND_TOOLKIT_HOME
export ASCEND_HOME_PATH=$ASCEND_TOOLKIT_HOME
export PATH=$ASCEND_TOOLKIT_HOME/compiler/ccec_compiler/bin:$PATH
