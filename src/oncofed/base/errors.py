"""The errors that users see."""

from oncofed.base.mentions import mentions_in, reworded


class OncofedError(Exception):
    """Something that the user can put right. The message names the cause and the cure."""

    _worded: str | None = None

    @property
    def settings(self) -> tuple[str, ...]:
        """The settings that the message names, such as `("min_class_images",)`."""
        return tuple(dict.fromkeys(mention.setting for mention in mentions_in(super().__str__())))

    def reword(self) -> None:
        """Rewrites those settings' names as the current front end spells them."""
        self._worded = reworded(super().__str__())

    def __str__(self) -> str:
        return self._worded or super().__str__()


class SettingsError(OncofedError):
    """Some settings' values are wrong. `causes` has what is wrong with each, by its name."""

    causes: dict[str, str]


class RunFailedError(OncofedError):
    """One run cannot go on, but others of a grid may."""


class DivergedError(RunFailedError):
    """Training diverged, and the same run would fail in the same way again."""


class NoLabelsError(OncofedError):
    """No image of a DATA has a label."""


class DamagedError(OncofedError):
    """Something that oncofed stored is missing, or cannot be read."""


def missing_extra(what: str, extra: str) -> OncofedError:
    return OncofedError(
        f'{what} needs the {extra} extra. Install it with: pip install "oncofed[{extra}]" '
        f'(in a clone: pip install ".[{extra}]")'
    )


def is_out_of_memory(error: BaseException) -> bool:
    """Says whether memory ran out. PyTorch raises a RuntimeError whose text varies by device."""
    phrases = (
        "out of memory",
        "can't allocate memory",
        "not enough memory",
        "bad_alloc",
        "invalid buffer size",  # MPS
        "status_alloc_failed",  # cuBLAS
        "allocation_failed",  # cuDNN
    )
    return isinstance(error, MemoryError) or any(phrase in str(error).lower() for phrase in phrases)
