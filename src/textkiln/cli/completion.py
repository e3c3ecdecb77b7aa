from typing import Literal

from textkiln.cli.commands import app


def completion(shell: Literal["bash", "zsh", "fish", "powershell"], /) -> None:
    """Print a script that completes commands and flags.

    For bash, add this line to ~/.bashrc: source <(textkiln completion bash)

    Parameters
    ----------
    shell
        Your shell.
    """
    print(app.generate_completion(shell=shell))
