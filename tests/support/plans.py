"""A short way to say what ingesting a plan should give."""


def outline(result):
    """Each task's title, with the places of those that it depends on."""
    places = {task.id: number for number, task in enumerate(result.tasks, 1)}
    return [
        task.title
        + "".join(f" <{places[id]}" for id in task.depends_on)
        + " done" * (task.state == "DONE")
        for task in result.tasks
    ]
