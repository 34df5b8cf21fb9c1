"""The progress bar of long calls."""

from typing import Any


def create_progress_bar(total: int, description: str, is_enabled: bool) -> Any:
    """Return a progress bar on standard error that appears after a delay of one second."""
    from tqdm import tqdm

    return tqdm(total=total, desc=description, disable=not is_enabled, delay=1.0, leave=False)
