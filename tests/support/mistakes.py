"""Write sessions in which commands fail, and read what is learned from them."""

EDIT = object()


def play(shop, *steps, name="one", days=5, agent="claude"):
    """Write a session. A step is a command, one with its output and code, a prompt or an edit."""
    talk = shop.talk(name, agent, days=days).user("Get on with it")
    for step in steps:
        if step is EDIT:
            talk.edit(shop.folder / "till.py", "a", "b")
        elif isinstance(step, tuple):
            talk.command(*step)
        elif step.startswith("> "):
            talk.answer("It fails.").user(step[2:])
        else:
            talk.command(step, "ok")
    talk.answer("Done.")


def learned(shop, status="active"):
    shop.memory.index()
    lessons = shop.memory.lessons.list(all=True)
    return [item.text for item in lessons if item.kind == "mistake" and item.status == status]
