"""Join another machine's digest to ours. The caller holds the history's lock.

Most of it could be drawn again, but not a model's summaries, nor what a person wrote.
"""

from collections.abc import Callable, Collection
from pathlib import Path

from backstory.base.files import write_atomically
from backstory.digest.entry import SUMMARY, DigestEntry
from backstory.digest.folder import NOW_FILE, parse_file_day
from backstory.digest.layers import DigestEditor
from backstory.digest.positions import DigestPositions


def merge_digest_folder(
    folder: Path,
    theirs: DigestPositions,
    ours: DigestPositions,
    unwanted: Collection[str],
    target_for: Callable[[list[str]], Path | None],
) -> None:
    """`folder` is used up. `target_for` is given its sessions, and says where they go."""
    source = DigestEditor(folder, theirs)
    source.drop_entries(lambda key: key[1] in unwanted, source.file_stamps())
    source.save(durable=False)
    names = [one for one in sorted(source.file_stamps()) if one == NOW_FILE or parse_file_day(one)]
    entries = [(name, one) for name in names for one in source.read_entries(name) if one.session]
    sessions = list(dict.fromkeys(one.session for _, one in entries))
    if not (target := target_for(sessions)):
        return
    held, there, into = ours.load_all(), theirs.load_all(), DigestEditor(target, ours)
    for session in sessions:
        ours.merge_written_lines(session, theirs)
    ours.commit()
    if not into.file_stamps() and held.keys().isdisjoint(sessions):
        for name in source.file_stamps():
            write_atomically(target / name, (folder / name).read_bytes())
    else:
        opened = {str(target): into}
        for name, entry in entries:
            position = held.get(entry.session)
            path = position.folder if position else str(target)
            layers = opened.setdefault(path, DigestEditor(Path(path), ours))
            was_drawn = bool(position and entry.day in position.days)
            is_behind = bool(
                position and position.saved_until > there.get(entry.session, position).saved_until
            )
            _join(layers, entry, name == NOW_FILE, was_drawn=was_drawn, is_behind=is_behind)
            source.remove_moved_entry(entry[:2])
        source.save(durable=False)
        source.move_all_to(into)
        for layers in opened.values():
            layers.save()
    # Also those whose entries were all deleted by hand, so that they stay away.
    their_folders = {there[one].folder for one in sessions if one in there}
    for session, position in there.items():
        if position.folder in their_folders and session not in held and session not in unwanted:
            ours.set_position(session, position._replace(folder=str(target)))
    ours.commit()


def _join(
    layers: DigestEditor, entry: DigestEntry, is_fresh: bool, *, was_drawn: bool, is_behind: bool
) -> None:
    if not (here := layers.find_entry(entry[:2])):
        if not was_drawn:  # Else a person has deleted it.
            layers.insert_entry(entry, is_fresh=is_fresh)
        return
    is_fresh = any(one[:2] == entry[:2] for one in layers.read_entries(NOW_FILE))
    if entry.get_field(SUMMARY) and not (here.get_field(SUMMARY) or is_behind):
        layers.import_entry(entry, is_fresh=is_fresh)
    elif added := [one for one in layers.hand_written_lines(entry) if one not in here.lines]:
        layers.insert_entry(here._replace(lines=(*here.lines, *added)), is_fresh=is_fresh)
