"""Find a person's refusal or answers in what Codex logs."""

from backstory.agents.fields import first_tag_text
from backstory.agents.responses import Answers, RefusalForm, join_answer
from backstory.agents.tools import get_id, get_list, get_str, get_value, maybe_json

QUESTION_TOOL = "request_user_input"

# These are whole results. The output of a command that ran comes after a header.
REFUSAL_FORM = RefusalForm(
    r"(?:exec command |patch )?rejected by user\Z"
    r"|(?s:exec_command failed.*: CreateProcess \{ message: \"Rejected\(\W*rejected by user\W*\Z)"
)

_REPLY_TAG = "send_user_message_question_reply"
_NOTE_LABEL = "user_note: "


def parse_answers(arguments: object, output: str) -> Answers:
    """Return the answers in a result of `request_user_input`, without those to secret questions."""
    result = maybe_json(output)
    answers = []
    for question in get_list(arguments, "questions"):
        entries = list(map(get_str, get_list(result, "answers", get_id(question, "id"), "answers")))
        choices = [entry for entry in entries if not entry.startswith(_NOTE_LABEL)]
        notes = [entry.removeprefix(_NOTE_LABEL) for entry in entries if entry not in choices]
        answer = "" if get_value(question, "isSecret") else join_answer(choices, *notes)
        answers.append((get_str(question, "question"), answer))
    return answers


def parse_reply(prompt: str) -> Answers:
    """Return the answers in a prompt that replies to questions which did not stop the agent."""
    if not prompt.startswith(f"<{_REPLY_TAG}>"):
        return []
    replies = get_list(maybe_json(first_tag_text(prompt, _REPLY_TAG)))
    return [(get_str(reply, "question"), get_str(reply, "answer")) for reply in replies]
