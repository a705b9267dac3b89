"""Entries of the digest, how far they tell of each session, and what their model cost."""

from contextlib import ExitStack, closing

from backstory.actions import writer
from backstory.actions.archive import HISTORY_WRITE_TIMEOUT
from backstory.actions.digests import rounds
from backstory.actions.digests.homes import DigestLocator, default_digest_root
from backstory.actions.digests.keeping import DigestUpdater
from backstory.actions.importing.run import ImportRun
from backstory.actions.indexing import run_pending_catch_ups
from backstory.actions.standpoint import RequestContext
from backstory.base.files import make_private_folder
from backstory.base.redaction.texts import redact
from backstory.base.times import to_milliseconds
from backstory.digest import entry, positions
from backstory.history.database import open_history_for_reading
from backstory.history.sessions import History
from backstory.llm.ledger import ANSWERED, CallLedger, LedgerCall, total_usage
from backstory.search import digest_index
from backstory.transfer.importers import form


def import_digests(run: ImportRun, names: dict[form.SourceProject, str]) -> None:
    wanted: list[form.ImportItem] = [
        *run.items_of_type(form.DigestEntry),
        *run.items_of_type(form.Position),
    ]
    if all(map(run.was_imported, wanted)):
        run.known_count += len(wanted)
        return
    at = RequestContext(run.request)
    with ExitStack() as held:
        db = held.enter_context(
            closing(open_history_for_reading(at.environment.history_file, timeout=10))
            if run.dry_run
            else writer.open_history_for_write(at.environment, timeout=HISTORY_WRITE_TIMEOUT)
        )
        table = held.enter_context(
            positions.open_digest_positions(at.environment.state_dir, as_copy=run.dry_run)
        )
        history = History(db, at.environment, at.settings)
        by_project: dict[str, list[form.DigestEntry]] = {}
        homes = DigestLocator(at, history)
        for item in run.items_of_type(form.DigestEntry):
            by_project.setdefault(names[item.project], []).append(item)
        for name, items in by_project.items():
            with run.collect_errors(f"The digest of {name}"):
                _entries(run, DigestUpdater(homes, homes.locate(name), history, table), items)
        for position in filter(run.record_if_new, run.items_of_type(form.Position)):
            table.record_imported_until(redact(position.session), to_milliseconds(position.time))
            run.report_item("session position", "", position.session)
        table.commit()
        if not run.dry_run:
            rounds.try_refresh_digest_index(homes)
    if not run.dry_run:
        run_pending_catch_ups(at.environment)


def _entries(run: ImportRun, keeper: DigestUpdater, items: list[form.DigestEntry]) -> None:
    home, has_news = keeper.location, False
    for item in filter(run.record_if_new, items):
        session = f"{run.tool}:{run.item_hash(item)[:8]}"
        if not keeper.layers.find_entry((item.day, session)):
            times = item.times or "00:00"
            heading = entry.format_entry_heading(
                item.day, times, run.tool, redact(item.branch), session
            )
            lines = entry.format_labelled_lines(
                [(entry.TOPIC, redact(item.topic)), (entry.SUMMARY, redact(item.text))]
            )
            keeper.layers.insert_entry(
                entry.DigestEntry(item.day, session, heading, lines), is_fresh=False
            )
            ref, has_news = digest_index.make_digest_ref(home.project, item.day, session), True
            run.report_item("digest entry", home.project, item.text, ref)
    if has_news and not run.dry_run:
        # A project with no history is known by this folder, wherever its digest is.
        make_private_folder(default_digest_root(run.request.environment) / home.project)
        home.prepare_folder()
        keeper.layers.save()
        keeper.roll_up()


def import_model_costs(run: ImportRun) -> None:
    calls = [
        LedgerCall(
            run.item_hash(one)[:8], one.time, "digest", run.tool, run.tool, 0, ANSWERED, *one[2:]
        )
        for one in filter(run.record_if_new, run.items_of_type(form.ModelCall))
    ]
    if calls:
        if not run.dry_run:
            CallLedger(run.request.environment.state_dir).import_calls(calls)
        for one in calls:
            run.report_item("model call", "", f"{one.time:%Y-%m-%d %H:%M}, ${one.cost:.4f}")
        total = total_usage(calls)
        run.warnings.append(
            f"Its model took {total.input_tokens:,} tokens in and {total.output_tokens:,} out, for "
            f"${total.cost:.4f}. `backstory status --costs` counts those calls."
        )
