"""Advice names an option as the user would write it: as a flag, or as a function's argument."""

ARGUMENTS = {
    "--all": "every=True",
    "--allow-source": "source=True",
    "--from": "since=",
    "--to": "until=",
    "--with": "companions=",
}
on_command_line = False  # The command sets this before it imports anything that gives advice.


def option(flag: str, value: str = "") -> str:
    if on_command_line:
        return f"{flag} {value}".strip()
    argument = ARGUMENTS.get(flag, f"{flag[2:]}=")
    is_list = flag in ("--with", "--share")
    return argument + (repr([value] if is_list else value) if value else "")
