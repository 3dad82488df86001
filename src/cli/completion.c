/* memscope completion: scripts for shells. They read our help, so they never go out of date. */
#include "cli/cli.h"
#include "text/writer.h"

#include <string.h>

#define COMMANDS "--help 2>/dev/null | sed -n 's/^  memscope \\([a-z-]*\\) .*/\\1/p' | sort -u"
#define OPTIONS                                                                                    \
    "--help 2>/dev/null | grep -oE '^  (-[a-z], )?--?[a-z-]+' | grep -oE -- '--?[a-z][a-z-]*'"
#define FORMATS "export --help 2>/dev/null | sed -n 's/^  \\([a-z]*\\)   *.*/\\1/p'"
#define EVENTS "launch access calls driver"

#define BASH                                                                                       \
    "_memscope() {\n"                                                                              \
    "    local program=${COMP_WORDS[0]} word=${COMP_WORDS[COMP_CWORD]} choices=\n"                 \
    "    if [ \"$COMP_CWORD\" = 1 ]; then\n"                                                       \
    "        choices=$(\"$program\" " COMMANDS ")\n"                                               \
    "    else\n"                                                                                   \
    "        case ${COMP_WORDS[COMP_CWORD - 1]}:$word in\n"                                        \
    "        --to:*) choices=$(\"$program\" " FORMATS ") ;;\n"                                     \
    "        --events:*) choices='" EVENTS "' ;;\n"                                                \
    "        completion:*) choices='bash zsh fish' ;;\n"                                           \
    "        *:-*) choices=$(\"$program\" \"${COMP_WORDS[1]}\" " OPTIONS ") ;;\n"                  \
    "        esac\n"                                                                               \
    "    fi\n"                                                                                     \
    "    COMPREPLY=($(compgen -W \"$choices\" -- \"$word\"))\n"                                    \
    "}\n"                                                                                          \
    "complete -o default -F _memscope memscope\n"

static const struct {
    const char *shell, *script;
} scripts[] = {
    {"bash", BASH},
    {"zsh", "(( $+functions[compdef] )) || { autoload -U compinit && compinit; }\n"
            "autoload -U +X bashcompinit && bashcompinit\n" BASH},
    {"fish",
     "function __memscope_commands; memscope " COMMANDS "; end\n"
     "function __memscope_options; memscope (commandline -opc)[2] " OPTIONS "; end\n"
     "function __memscope_formats; memscope " FORMATS "; end\n"
     "complete -c memscope -n __fish_use_subcommand -f -a '(__memscope_commands)'\n"
     "complete -c memscope -n 'string match -q -- \"-*\" (commandline -ct)' "
     "-a '(__memscope_options)'\n"
     "complete -c memscope -n '__fish_seen_subcommand_from export' -l to -x "
     "-a '(__memscope_formats)'\n"
     "complete -c memscope -n '__fish_seen_subcommand_from run' -l events -x -a '" EVENTS "'\n"},
};

int ms_command_completion(const ms_request *request, char **words, char **argv)
{
    (void)request, (void)argv;
    const char *shell = words[0] && !words[1] ? words[0] : "";
    ms_stop_typesetting(stdout);
    for (size_t i = 0; i < MS_COUNT(scripts); i++)
        if (strcmp(shell, scripts[i].shell) == 0)
            return fputs(scripts[i].script, stdout) < 0 ? MS_EXIT_REFUSED : 0;
    return ms_complain(MS_EXIT_REFUSED, "`completion` takes one of bash, zsh and fish");
}
