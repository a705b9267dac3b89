"""The words by which a heading tells whether it names work, a section of tasks, or prose.

English is known best. In other languages only the commonest section names are.
"""

import re


def _split_phrases(text: str) -> frozenset[str]:
    """Split comma-separated text into a set of phrases, stripped of surrounding whitespace."""
    return frozenset(phrase.strip() for phrase in text.split(","))


TASK_WORDS = ("task", "step", "ticket", "story", "issue", "item", "pr", "t")
GROUP_WORDS = ("phase", "stage", "milestone", "part", "sprint", "wave", "epic", "week", "chunk")
TRANSLATED_LABELS = {
    **dict.fromkeys(("aufgabe", "tâche", "tarea", "tarefa", "任务", "任務", "タスク"), "task"),
    **dict.fromkeys(("schritt", "étape", "paso", "passo", "步骤", "步驟", "ステップ"), "step"),
    **dict.fromkeys(("fase", "阶段", "階段", "フェーズ"), "phase"),
}

# Titles of sections that hold the tasks, from the surest to the least sure.
_TASK_SECTION_TITLES = (
    _split_phrases("""tasks, task list, task breakdown, todo, to do, todos, todo list, work items,
    backlog, action items, implementation tasks, subtasks, tickets, work breakdown, aufgaben,
    tâches, tareas, tarefas, 任务, 任務, 任务列表, 任务清单, タスク"""),
    _split_phrases("""steps, plan, implementation, implementation plan, implementation steps,
    action plan, implementation phases, implementation checklist, implementation details,
    execution plan, change, changes, key changes, proposed changes, required changes,
    changes required, code changes, implementation changes, detailed changes, detailed plan,
    detailed steps, checklist, phases, milestones, roadmap, work, work plan, remaining work,
    plan of work, migration steps, step by step, step by step plan, in progress, progress,
    concrete steps, schritte, umsetzung, änderungen, étapes, modifications, implémentation,
    mise en œuvre, pasos, cambios, implementación, passos, implementação, 步骤, 步驟, 实施步骤,
    实现步骤, 实施计划, 手順, 実装"""),
    _split_phrases("""approach, proposed approach, solution, proposed solution, proposal,
    next steps, fix, vorgehen, ansatz, lösung, approche, enfoque, solución, 方案, 方針"""),
)
_CONTEXT_TITLES = _split_phrases("""about, background, context, current state, current behavior,
    current behaviour, description, findings, goal, goals, intro, introduction, motivation,
    objective, objectives, overview, problem, problem statement, purpose, rationale, requirements,
    root cause, root causes, summary, tl dr, tldr, why, hintergrund, kontext, ausgangslage, ziel,
    ziele, überblick, übersicht, einleitung, zusammenfassung, anforderungen, contexte, objectif,
    objectifs, résumé, aperçu, problème, vue d ensemble, contexto, antecedentes, objetivo,
    objetivos, resumen, resumo, problema, visão geral, 背景, 项目背景, 需求背景, 目标, 目標, 目的,
    概述, 概要, 简介, 现状, 需求, 问题""")
# These are work when they are numbered among the tasks, and otherwise prose about the tasks.
_VERIFICATION_TITLES = _split_phrases("""verification, validation, test plan, testing plan,
    verification plan, verifikation, verifizierung, überprüfung, vérification, verificación,
    verificação, 验证, 驗證, 検証""")
_PROSE_TITLES = _split_phrases("""appendix, architecture, changelog, conclusion, constraints,
    contents, table of contents, definition of done, deliverables, dependencies, dependency graph,
    design, desired end state, effort, estimate, estimates, execution order, implementation order,
    faq, future work, future, glossary, impact, later, legend, links, non goals, out of scope,
    in scope, outcome, prerequisites, progress, related, related work, resources, rollback,
    rollback plan, rollout plan, scope, see also, status, success metrics, tech stack, timeline,
    unknowns, edge cases, follow ups, file structure, project structure, dependency order,
    prior art, pros, cons, caveats, decision log, surprises, outcomes, follow up, security,
    performance, stakeholders, compatibility, backwards compatibility, backward compatibility,
    user stories, benefits, hinweise, anmerkungen, abhängigkeiten, zeitplan, remarques,
    dépendances, hors périmètre, notas, 备注, 注意事项, 参考, 参考资料, 总结, 依赖, 范围, 備考""")
_PROSE_ENDINGS = _split_phrases("""alternatives, assumptions, challenges, concerns, considered,
    considerations, conventions, decisions, findings, limitations, mitigation, mitigations,
    overview, principles, questions, risk, risks, tradeoffs, offs, risiko, risiken, fragen,
    annahmen, entscheidungen, alternativen, risque, risques, ouvertes, hypothèses, décisions,
    riesgos, abiertas, supuestos, riscos, 风险, 風險, 风险评估, 风险分析, 假设, 待定问题, リスク""")
# These end a prose title only alone or after a qualifier: "Technical context" is prose, but
# "Theme context" is work.
_QUALIFIED_ENDINGS = _split_phrases("""analysis, assessment, background, constraints, context,
    criteria, decision, note, notes, order, references, requirements, strategy, summary""")
_QUALIFIERS = _split_phrases("""acceptance, additional, architecture, business, cause, critical,
    current, deployment, design, execution, executive, exit, file, final, general, global, impact,
    implementation, important, key, migration, other, performance, plan, problem, project, risk,
    rollback, rollout, security, status, success, task, technical, test, testing, user,
    verification""")
# Work for another time, or none at all, as in "No backend changes needed".
_NOT_NOW = re.compile(
    r"(?:follow ?up|future|deferred|later|out of scope|nice to have)s?\b"
    r"|(?:no|not) (?:\w+ ){0,3}(?:change[sd]|modified)\b"
)
_FILE_LIST = re.compile(
    r"(?:(?:affected|critical|key|new|reference|relevant) )?files?"
    r"(?: to \w+| changed| modified| touched)?|(?:betroffene )?dateien|fichiers(?: à \w+)?"
)
_ABOUT_CHECKS = re.compile(r"(?i)\b(?:test|testing|tests|qa|review|checklist|verif\w+|criteria)\b")
ACTION_VERBS = _split_phrases("""add, adopt, allow, audit, bump, change, clean, configure, connect,
    convert, create, define, delete, deploy, deprecate, disable, document, drop, enable, ensure,
    expose, extend, extract, fix, generate, handle, harden, implement, improve, initialize, install,
    integrate, introduce, investigate, make, migrate, modify, move, optimize, port, prepare,
    publish, refactor, register, remove, rename, replace, rewrite, run, set, ship, simplify, split,
    switch, update, upgrade, validate, verify, wire, write, build""")
# Before one of these, a verb is used as a noun: "Build order".
_NOUN_PHRASE_ENDINGS = ("status", "order", "plan", "strategy", "overview", "notes", "commands")


def is_action_title(title: str) -> bool:
    """Return whether the title is an instruction that starts with a verb, like "Add a cache"."""
    first, *rest = _extract_subject(title).split() or [""]
    is_noun_phrase = len(rest) == 1 and rest[0] in _NOUN_PHRASE_ENDINGS
    return len(title.split()) > 1 and first in ACTION_VERBS and not is_noun_phrase


def task_section_rank(title: str) -> int:
    """Rank how surely a title heads a section of tasks, or return 0 if it does not.

    The surest is 1 ("Tasks"), then 2 ("Steps"), then 3 ("Approach").
    """
    subject = _extract_subject(title)
    if _NOT_NOW.match(subject):
        return 0
    if re.fullmatch(
        r"what (?:\w+ ){0,3}(?:to|ll|will) (?:do|change|build|be done)|what changes", subject
    ):
        return 2
    if subject.endswith(" tasks") and not is_action_title(title):
        return 3 if subject.startswith(("summary", "overview")) else 1
    for rank, titles in enumerate(_TASK_SECTION_TITLES, 1):
        if subject in titles:
            return rank
    return 0


def is_heading_of_work(title: str) -> bool:
    """Return whether a heading is like "Tasks" or "Phase 1", rather than a plan's own title."""
    is_labelled = re.match(rf"(?i)\W*(?:{'|'.join(TASK_WORDS + GROUP_WORDS)})[ #-]*\d", title)
    return bool(is_labelled or task_section_rank(title))


def is_context_title(title: str) -> bool:
    """Return whether a title heads the reasons for the work, such as "Background"."""
    return _extract_subject(title) in _CONTEXT_TITLES


def is_order_title(title: str) -> bool:
    """Return whether a title heads what waits for what, such as "Execution order"."""
    return bool(re.search(r"(?i)(?<!in)d[eé]pend|order|sequenc|依[赖賴存]|相依|의존|завис", title))


def is_checks_title(title: str) -> bool:
    """Return whether a title heads the ways to check the work, such as "Testing"."""
    is_about_checks = bool(_ABOUT_CHECKS.search(title)) and not is_new_tests_title(title)
    return is_about_checks or _extract_subject(title) in _VERIFICATION_TITLES


def is_new_tests_title(title: str) -> bool:
    """Return whether a title heads tests to write, which are work, rather than tests to run."""
    return _extract_subject(title) in ("tests", "new tests", "test cases", "tests to add")


def is_file_list_title(title: str) -> bool:
    """Return whether a title is like "Files to modify". "File: `a.py`" is about one file's work."""
    return bool(_FILE_LIST.fullmatch(_extract_subject(title))) and "." not in title


def is_prose_title(title: str, *, is_numbered: bool = False, is_among_tasks: bool = False) -> bool:
    """Return whether the title heads prose, such as "Background", rather than work.

    Among tasks, "Dependencies" or "Edge cases" is work too, but "Risks" never is.
    """
    subject = _extract_subject(title)
    if subject in _VERIFICATION_TITLES:
        return not is_numbered
    if is_action_title(title) or not subject:
        return False
    words = subject.split()
    if _NOT_NOW.match(subject) or is_file_list_title(title):
        return True
    if (subject in _PROSE_TITLES or subject in _CONTEXT_TITLES) and not is_among_tasks:
        # "Design and build the API" only starts like such a section.
        return len(title.split()) <= len(words) + 3 or ":" in title or "(" in title
    is_question = words[0] in ("why", "what", "how") or title.endswith(("?", "？"))
    if is_question and not task_section_rank(title) and not is_among_tasks:
        return True
    is_qualified = words[-1] in _QUALIFIED_ENDINGS and (len(words) == 1 or words[-2] in _QUALIFIERS)
    return len(words) <= 4 and (is_qualified or words[-1] in _PROSE_ENDINGS)


def _extract_subject(title: str) -> str:
    """Return a title's first subject in lower case: "risks" for "Risks and mitigations (draft)"."""
    first = re.split(r" (?:and|und|et|y|e|&|[—–-]) |[/:：(（,、与和及]", title.lower())[0]
    return " ".join(re.findall(r"[^\W_]+", first)).removeprefix("the ")
