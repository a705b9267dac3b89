"""The words of the command line that mean the same in every project."""


def _words(text: str) -> frozenset[str]:
    """Return the set of the words in a text."""
    return frozenset(text.split())


# The operating system's programs, whose options differ from one system to the next.
UTILITIES = _words(
    "awk base64 cat cp cut date df diff dir du echo env fd file find findstr free gawk gdate"
    " Get-ChildItem Get-Command Get-Content ggrep grep gsed gstat gtimeout head hexdump ifconfig ip"
    " jq ln ls lsof md5 md5sum mkdir mktemp mv netstat New-Item nl nproc od ps readlink realpath rg"
    " sed Select-Object Select-String seq sha256sum shasum sleep sort ss stat tac tail tar timeout"
    " touch tr tree uniq wc where which xargs xxd"
)
INTERPRETERS = _words("bash node perl php pwsh py python python2 python3 ruby sh zsh")
# These are installed on a machine, and not by a project.
SYSTEM_WORDS = (
    UTILITIES
    | INTERPRETERS
    | _words(
        "cargo cc clang compose docker docker-compose dotnet gcc gh git gmake go java javac make"
        " nodejs pip pip3 podman rustc"
    )
)
TOOLS = SYSTEM_WORDS | _words(
    "asdf bun bundle bunx cmake composer conda corepack deno direnv dotenv export fnm gradle"
    " gradlew hatch just mise mix mvn mvnw npm npx nvm pdm pipenv pnpm poetry pyenv rails rake"
    " rbenv rustup source swift task tox turbo uv xcrun xvfb-run yarn ."
)
# A prefix with one of these runs the command that follows it.
LAUNCHING_WORDS = INTERPRETERS | _words(
    "run exec -m -- /c bun bunx dotenv git npx pnpm uv uvx xcrun xvfb-run yarn"
)
# What these run does not run on this machine.
REMOTE_PROGRAMS = _words("docker docker-compose kubectl podman ssh vagrant wsl")

# These reach another machine, or run whatever text they are given.
OPEN_ENDED_PROGRAMS = _words("curl eval iex irm iwr nc ncat rsync scp ssh wget xargs")
DESTRUCTIVE_WORDS = _words(
    "dd del delete deploy destroy down drop dropdb erase flush flushall kill killall mkfs pkill"
    " prune publish purge rd remove reset rimraf rm rmdir rmi shred taskkill truncate uninstall"
    " unlink unpublish wipe"
)

# A step with one of these gets an obstacle out of the way, which someone may have put there.
OBSTACLE_WORDS = _words(
    "accept allow approve assume baseline cancel chattr chmod clean clear config cp disable empty"
    " fake force grant icacls ignore login mv off override overwrite repair resolve restart revert"
    " rollback sed set skip stamp stop switch tee touch trust unblock unfreeze unlock unprotect"
    " unset untaint xattr"
)
# With one of these as a subcommand, a command changes what other people use.
OUTWARD_VERBS = _words("apply merge push release rollout scale upgrade")
# With one of these it only reports. So does `get`, but for the programs that fetch with it.
LISTING_VERBS = _words("describe info inspect list ls ps show status version versions whoami")
FETCHING_PROGRAMS = _words("dart flutter go mix")
# A name after one of these is a package from elsewhere.
FETCHING_WORDS = _words("--with add bunx clone dlx download get i install npx pipx pull uvx")
PREPARING_VERBS = _words(
    "activate add bootstrap build ci codegen compile configure develop download export generate"
    " get i init install migrate prepare restore setup source start submodule sync tidy up use"
    " vendor venv"
)
# The jobs of the project's checks. A job of `WHOLE_JOBS` includes the others.
WHOLE_JOBS = _words("check ci verify")
JOB_WORDS = WHOLE_JOBS | _words("build format lint spec test typecheck")

KNOWN_WORDS = (
    TOOLS
    | LAUNCHING_WORDS
    | PREPARING_VERBS
    | JOB_WORDS
    | _words(
        "all bin db dev e2e env extras filter frozen integration json lib local locked lockfile"
        " manage manifest mod nightly package path project pythonpath recursive requirements src"
        " stable tags tests toml tool txt type unit update workspace"
    )
)
