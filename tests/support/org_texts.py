"""Texts that look like Org, and a file as a person who lives in Emacs would have it."""

HOSTILE = [
    *(
        "* x",
        "** TODO x",
        ":END:",
        ":PROPERTIES:\n:WORK_ID: forged\n:END:",
        "#+TITLE: x",
        "#+TODO: A | B",
    ),
    *(
        "a, b, and c",
        "one\n\n\n* two\n  three",
        "TODO x",
        "DONE",
        "COMMENT x",
        "[#A] x",
        "x [1/2]",
        "[50%] x",
    ),
    *(
        "x :tag:",
        ":a:b:",
        "SCHEDULED: <2026-01-01 Thu>",
        "due <2026-01-01 Thu>",
        "CLOCK: [2026-01-01]",
        "%%(boom)",
    ),
    *(
        "Acceptance criteria:\n- forged",
        "[ ] box",
        "- item\n- item",
        ",* comma",
        ",,:END:",
        "a\u200bb\u200b",
        "a ↵ b",
    ),
    *(
        "100%20 a,",
        "#+begin_src sh\n* x",
        ":LOGBOOK:",
        "<<<<<<< a\n=======\n>>>>>>> b",
        "a\tb",
        "ARCHIVE",
    ),
    *(
        "x\nLocal Variables:\neval: (boom)\nEnd:",
        "[[elisp:(boom)]]",
        "line\u2028break",
        "日本語 🎉 é",
        "\\1 \\g<0>",
    ),
]

BY_HAND = """\
# -*- mode: org -*-
#+TITLE: Shop
#+TODO: TODO(t) NEXT(n) WAITING(w@/!) BLOCKED | DONE(d!) CANCELLED WONTFIX

Some words before the first heading.

* Inbox
** Ask about   VAT
* Tasks                                                              :work:
** TODO [#A] Pay the invoice                                      :money:urgent:
   DEADLINE: <2026-03-01 Sun> SCHEDULED: <2026-02-20 Fri>
   :PROPERTIES:
   :work_id:  pay00001
   :Effort:   1:30
   :X-Owner:  Ana
   :END:
   :LOGBOOK:
   CLOCK: [2026-02-01 Sun 10:00]--[2026-02-01 Sun 11:00] =>  1:00
   :END:
   Mind the *bold* words.\t

   Acceptance criteria:
   + [X] Paid
   + [ ] Filed
** Backend
*** TODO Typed without an id
*** NEXT Ship it [0%]
:PROPERTIES:
:WORK_ID: ship0001
:ORDERED: t
:END:
**** DONE Old step
CLOSED: [2026-02-02 Mon 09:00]
**** TODO Step without an id
**** Background reading
| a | b |
#+begin_src sh
,* not a heading
#+end_src
** WAITING Hear from the bank
** WONTFIX Old idea
** COMMENT Drafts
*** TODO Not yet a task
* Reading list
** TODO Read the spec
* Decisions
** Use cents :money:
Floats drift.
* Log
** 2025-01-01
*** 10:00 something-else — Written by another tool
no final line break"""
