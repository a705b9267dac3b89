"""What mended an error, in a sentence."""

from backstory.base.text import shorten_line
from backstory.history.fixes import FixSteps, mask_config_values


def describe_fix(fix: FixSteps) -> str:
    steps = [
        f"{one.text.rpartition('/')[2]} was given "
        f"`{shorten_line(mask_config_values(one.text, one.output), 100)}`"
        for one in fix.edits
    ]
    steps += [f"`{shorten_line(one, 160)}`" for one in fix.commands]
    worked = f"`{shorten_line(fix.passing_command, 200)}` worked."
    return f"After {', then '.join(steps)}, {worked}" if steps else f"Then {worked}"
