"""The picture that `replay --plot` draws: `trace` gathers it in bounded memory, and `sheet` draws it."""
