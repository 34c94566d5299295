# shellcheck shell=sh
# This script makes the links of an output independent of where the output lies. Its arguments are the output's
# real path, its path as the job knew it, a free name on the same file system, and then the links.
top=$1 spelt=$2 draft=$3.$$
shift 3

refuse() {
    printf 'its link %s leads to %s, %s\n' "${link#"${top%/*}"/}" "$target" "$1"
    exit 1
}

# stays_inside TARGET allows `..` only at the start, where no other link can change its meaning.
stays_inside() {
    rest=$1/ allowed=$up
    while [ -n "$allowed" ] && [ "${rest#../}" != "$rest" ]; do rest=${rest#../} allowed=${allowed#../}; done
    case /$rest in //* | */../*) return 1 ;; esac
    [ "$link" != "$top" ]
}

for link; do
    [ -L "$link" ] || continue
    target=$(readlink "$link" && echo .) && target=${target%?.} || exit
    [ -e "$link" ] || refuse "which does not exist"
    up='' below=${link#"$top"/}
    while [ "${below#*/}" != "$below" ]; do up=../$up below=${below#*/}; done
    case $target in
        "$top"/*) relative=$up./${target#"$top"/} ;;
        "$spelt"/*) relative=$up./${target#"$spelt"/} ;;
        *) relative=$target ;;
    esac
    if stays_inside "$relative"; then
        [ "$relative" != "$target" ] || continue
        ln -s "$relative" "$draft" || exit
    else
        if [ -d "$link" ]; then
            real=$(cd -P "$link" && pwd) || exit
            case $link in "${real%/}"/*) refuse "which contains it" ;; esac
        fi
        cp -RLp "$link" "$draft" && chmod -R u+w "$draft" || exit
    fi
    [ -L "$link" ] && rm -f "$link" && mv "$draft" "$link" || exit
done
