#!/bin/sh
# A pipeline's recovery step, between `init` and `plan`. The person who starts the pipeline gives:
#   RECOVER     none, dry-run, repair, in-flight, existing or forget
#   DEAD_LOCK   the ID of a state lock whose job is dead, if one is held
# Its arguments are the plan's flags, as in `sh recover.sh -var-file=prod.tfvars`.
set -eu
fail() { echo "$1" >&2 && exit 2; }
unlock=${DEAD_LOCK:+--unlock=$DEAD_LOCK}

case ${RECOVER:-none} in
repair) tfleash self recover ${unlock:+"$unlock"} -- "$@" ;;
dry-run | in-flight | existing) tfleash self recover ${unlock:+"$unlock"} "--$RECOVER" -- "$@" ;;
none | forget)
  [ -z "$unlock" ] || fail "to release DEAD_LOCK, set RECOVER to repair"
  [ "${RECOVER:-}" != forget ] || tfleash self recover --forget
  ;;
*) fail "RECOVER must be none, dry-run, repair, in-flight, existing or forget" ;;
esac
