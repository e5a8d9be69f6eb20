#!/bin/sh
# A pipeline's recovery step, between `init` and `plan`. The person who starts the pipeline gives:
#   RECOVER     none, repair, in-flight, existing or forget
#   DEAD_LOCK   the ID of a state lock whose job is dead, if one is held
# Its arguments are the plan's flags, as in `sh recover.sh -var-file=prod.tfvars`.
set -eu
case ${RECOVER:-none} in
none) test -z "${DEAD_LOCK:-}" || { echo "to release DEAD_LOCK, set RECOVER too" >&2 && exit 2; } ;;
repair) tfleash self recover ${DEAD_LOCK:+"--unlock=$DEAD_LOCK"} -- "$@" ;;
in-flight | existing) tfleash self recover ${DEAD_LOCK:+"--unlock=$DEAD_LOCK"} "--$RECOVER" -- "$@" ;;
forget) tfleash self recover --forget ;;
*) echo "RECOVER must be none, repair, in-flight, existing or forget" >&2 && exit 2 ;;
esac
