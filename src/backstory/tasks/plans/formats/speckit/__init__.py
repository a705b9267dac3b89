"""Spec Kit's `tasks.md`: phases of checkboxes like `- [ ] T012 [P] [US1] Add the model`.

`tasks` finds the tasks, and `phases` what the file calls them. `prose` and `diagrams` collect the
lines about order, `statements` reads those, and `schedule` turns them into dependencies.
"""
