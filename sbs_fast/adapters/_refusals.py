"""The error of every adapter for a model that it cannot decode exactly."""


def cannot_decode(subject: str, reason: str) -> ValueError:
    return ValueError(f"sbs_fast cannot decode {subject}: {reason}")


def went_past_the_end(token: int) -> ValueError:
    return ValueError(
        f"token {token} ends the grammar, but the search went on; add {token} to its eos"
    )
