#!/bin/sh
# Stands in for git inside the sandbox. Most commands go straight on to the real one.
here=/run/fuse-git/user
case ${0##*/} in git-*) set -- "${0##*/git-}" "$@" ;; esac
position=0 verb='' skip='' elsewhere=$GIT_DIR
for word do
    case $skip$word in
    -C | --git-dir | --work-tree) skip=-skip elsewhere=yes ;;
    --git-dir=* | --work-tree=*) elsewhere=yes ;;
    -c | --namespace | --config-env) skip=-skip ;;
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
*)
    # A test suite may run thousands of commands in repositories of its own, which need no care.
    IFS= read -r top <$here/top
    cd -P . 2>/dev/null
    case ${elsewhere:+$top}$PWD/ in
    "$top"*)
        [ "$FUSE_GIT" = whole ] || exec $here/python -IS -X utf8 $here/stand_in.py $position "$@"
        ;;
    esac
    ;;
esac
exec $here/real/git "$@"
