"""Failures that a user can act on. The command line prints them as one line and exits."""


class EriskError(Exception):
    """Any failure of this package. Its message names the cause and, if there is one, the next step.

    Attributes:
        exit_code: What the command line would exit with.

    Example:
        try:
            models = Models.load("models")
        except EriskError as error:
            print(error)
    """

    exit_code = 1


class InputError(EriskError):
    """A file, an option or a setting is wrong."""

    exit_code = 2


class DamagedError(InputError):
    """What is stored is not what was written."""


class TryAgainError(EriskError):
    """The same call or command may well work later, with nothing changed.

    A scorer raises it for a passing fault. The engine then calls it again, with growing pauses.

    Args:
        message: The cause.
        after: The least pause in seconds, such as a server's Retry-After.

    Example:
        if response.status_code == 503:
            raise TryAgainError("the model is loading", after=30)
    """

    exit_code = 75

    def __init__(self, message: str = "", after: float | None = None) -> None:
        super().__init__(message)
        self.after = None if after is None else float(after)


class OutOfPatienceError(TryAgainError):
    """A feature or a scorer has asked to try again for longer than it may."""


class ContractError(EriskError, AssertionError):
    """A feature, a scorer or a policy broke a rule of the engine. The message holds no post.

    Example:
        try:
            check_scorer(Fading)
        except ContractError as error:
            print(error)
    """


class NeedsPersonError(EriskError):
    """Waiting will not help: someone must look before the command is run again."""

    exit_code = 78


class PartError(NeedsPersonError):
    """A feature, a scorer or a policy failed. The message holds no post, but `details` may."""

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details
        """The whole traceback, for the owner's eyes only."""


class TrainingError(PartError, InputError):
    """The same in training, where it is the line-up or the corpus that must be fixed."""

    exit_code = InputError.exit_code
