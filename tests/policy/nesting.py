"""Every place in bash where a command can stand.

`%` is the command, `%q` the same in quotes, and `%b` in backticks. `#` makes a name unique.
"""

import shlex

# Bash runs the command in each of these.
RUNS = (
    *("pa $(%\n)", 'pa "a$(%\n)b"', "v=$(%\n)", "v=$(%\n) pa", "export v=$(%\n)", "pa %b"),
    *("pa <(%\n)", "pa > >(%\n)", "pa < <(%\n)", "pa >o$(%\n)", 'pa <<<"$(%\n)"', 'pa $"$(%\n)"'),
    *("pa ${u:-$(%\n)}", 'pa "${u:=$(%\n)}"', 'pa "${PWD/a/$(%\n)}"', "pa ${PWD#$(%\n)}"),
    *("pa ${PWD:$(%\n):1}", "pa ${u:-<(%\n)}", 'pa "${u:-"$(%\n)"}"', "pa {a,b}$(%\n)"),
    *("pa $((1 + 0$(%\n)))", "((0$(%\n)))", "pa $[0$(%\n)]", "let v=0$(%\n)", "pa $((%\n) )"),
    *("for ((i = 0$(%\n); i < 1; i++)); do pa; done", "for ((i = 0; i < 1; i++)) { %\n}"),
    *("a=(x $(%\n))", "a[0$(%\n)]=x", "pa ${a[0$(%\n)]}", "a=([1]=$(%\n))", "a+=(\n# c\n$(%\n))"),
    *("declare -a a=($(%\n))", "a[1 + 1]=x; %", "[[ -n $(%\n) ]]", "[[ a =~ ^(a|$(%\n))$ ]]"),
    *("[[ a < b && ( -n a ) ]] && {\n%\n}", "[ -z $(%\n) ]", "case $(%\n) in *) ;; esac"),
    *("case a in $(%\n)) ;; esac", "case a in b) pa;; (a|c) %\n;; esac"),
    *("case a in a) pa ;& b) %\nesac", "pa $(case a in a) %\n;; esac)", "pa $(# )\n%\n)"),
    *(
        "f#() { %\n}; f#",
        "function f# { %\n}\nf#",
        "f#() (\n%\n); f#",
        'f#() { eval "$1"; }; f# %q',
    ),
    *("pa <<E#\n$(%\n)\nE#", "pa <<-E#\n\ta %b\n\tE#", "pa <<E#\n'$(%\n)'\nE#"),
    *("pa <<A# <<'B#'\n$(%\n)\nA#\n$(no)\nB#", "pa <<'E#'; {\nx\nE#\n%\n}"),
    *("pa \"$(pb <<'E#'\n)'\"\nE#\n%\n)\"", "pa $(pb <<'E#'\na\nE#); %", "bash <<'E#'\n%\nE#"),
    *("if %\nthen pa; fi", "if no; then pa; elif no; then pa; else %\nfi", "! { %\n}", "( %\n)"),
    *("while %\ndo break; done", "until no; do %\nbreak; done", "for v in $(%\n); do pa; done"),
    *("for v in a; do %\ndone", "select v in a; do %\nbreak; done <<<1", "time { %\n}", "!(%\n)"),
    *("pa | { %\n}", "{ %\n} |& pa", "{ %\n} & wait", "coproc C# { %\n}; wait", "no || { %\n}"),
    *("{ pa; } >$(%\n)o", "exec {fd}>o; %", "\\\n%", "pa $'\\''; %", "pa ${#PWD} \\\n a; %"),
    *("eval %q", "bash -c %q", "trap %q EXIT", "bash <<<%q", "builtin eval %q", 'v=%q; eval "$v"'),
    *('eval "$(echo %q)"', "bash -c 'eval \"$1\"' _ %q", 'a=(eval %q); "${a[@]}"'),
    'set -- a %q; shift; eval "$@"',
)
# In these it is only text.
QUOTES = ("pa %q", "pa <<'E#'\n%\nE#", "v=%q", "pa \"$(pb <<'E#'\n%\nE#\n)\"")


def nest(command, places):
    for depth, place in enumerate(places):
        place = place.replace("f#", f"f{depth}")
        for name in "ABCE":
            place = place.replace(f"{name}#", f"{name}{depth}")
        if "%q" in place:
            command = place.replace("%q", shlex.quote(command))
        elif "%b" in place:
            escaped = command.replace("\\", "\\\\").replace("`", "\\`")
            command = place.replace("%b", f"`{escaped}\n`")
        else:
            # `$((` would start arithmetic.
            command = place.replace("%", f" {command}" if command[0] == "(" else command)
    return command
