#!/bin/sh
# Stands in for git inside the sandbox. Most commands go straight on to the real one.
here=/run/fuse-git/user
case ${0##*/} in git-*) set -- "${0##*/git-}" "$@" ;; esac
position=0 verb='' skip=''
for word do
    case $skip$word in
    -[Cc] | --git-dir | --work-tree | --namespace | --config-env) skip=-skip ;;
    -*) skip='' ;;
    *) verb=$word; break ;;
    esac
    position=$((position + 1))
done
case $verb in
'' | blame | branch | cat-file | check-* | clone | commit-tree | config | describe | diff* | \
    for-each-ref | fsck | gc | grep | hash-object | help | index-pack | init | log | ls-files | \
    ls-tree | maintenance | merge-base | pack-* | receive-pack | reflog | remote* | rev-* | \
    shortlog | show* | status | symbolic-ref | tag | unpack-objects | update-* | upload-* | var | \
    version | write-tree) ;;
*) [ "$FUSE_GIT" = whole ] || exec $here/python -IS -X utf8 $here/stand_in.py $position "$@" ;;
esac
exec $here/real/git "$@"
