"""Tell from a person's words that they object to what the agent has just done.

Only plain forms count, near the start of what they typed. Besides English, the languages are
those whose stop words recall has, and Chinese and Japanese.
"""

import re
from functools import cache

from backstory.history.analysis.prose import extract_prose

UNDONE = "undone"
"""They had it taken back."""
REFUTED = "refuted"
"""They said that it does not work, or is not true."""
CORRECTED = "corrected"
"""They wanted something else."""

_MAX_OPENING_CHARS = 240
_ENGLISH_WORDS = "the this that you and it can with for to not what why how are should but then"
_MIN_ENGLISH_WORDS = 2
_NOT = r"(?:n'?t| not)"
# In each table, an item is one language. A pattern is looked for at the start of a clause.
_UNDO = (
    r"(?:(?:can|could) (?:you|we) |let'?s )?(?:please )?(?:(?:undo|revert|roll ?back)"
    r"(?: (?:that|this|it|those|these|all|everything|your|what you|the (?:last|changes?|edits?))\b"
    r"|\W*$)|(?:put|change|roll|switch|move) (?:it|that|this|them) back)"
    r"|i(?:'ve| have| just)* (?:reverted|undid|undone|rolled back) (?:that|this|it|your)\b",
    r"mach\w* (?:das|es|alles) (?:bitte |wieder )*rückgängig",
    r"(?:annule|annulez) (?:ça|cela|tout|ce |ces |t[ae]s? )|remets comme avant",
    r"deshazlo|reviértelo|(?:deshaz|revierte) (?:eso|esto|todo|el cambio|los cambios)",
    r"(?:desfaz|desfaça|reverta|reverte) (?:isso|isto|tudo|ess[ae])",
    r"annulla (?:tutto|quest|quell|l[ae] modific)|rimetti com'era",
    r"maak (?:dat|dit|het) ongedaan|draai (?:dat|dit|het) terug",
    r"ångra (?:det|allt|ändring)|återställ (?:det|ändring)",
    r"(?:откати|отмени)(?:те)?(?: (?:это|вс[её]|изменени|правк)|\W*$)"
    r"|верни(?:те)? (?:как было|обратно|назад)",
    r"请?(?:撤销|撤回|回滚)(?:这|那|刚才|你|吧|\W*$)|.{0,8}改回[去来]|恢复原样",
    r".{0,12}(?:元に戻して|取り消して)",
)
UNDO_WORDS = """
undo revert rollback roll restore rückgängig annule annulez deshaz deshazlo revierte desfaz desfaça
reverta annulla ongedaan terug ångra återställ откати отмени верни 撤销 撤回 回滚 戻して 取り消して
"""
"""A request to undo something has one of these, by which a search can find it."""
# These name what is to be undone, which need not be the last thing that was done.
_UNDO_NAMED = (
    r"(?:(?:can|could|would) (?:you|we) |let'?s |(?:we|you) (?:should|must|need to|have to) )?"
    r"(?:please )?(?:undo|revert|roll ?back) (?:the|my|our|commit|what|\w+'s|x\b|[0-9a-f]{7})",
    r"mach\w* .{1,60} rückgängig|(?:annule|annulez|deshaz|revierte|desfaz|desfaça|reverta|annulla"
    r"|ångra|återställ|откати|отмени|верни)(?:те)? |maak .{1,60} ongedaan|draai .{1,60} terug",
    r".{0,30}(?:撤销|撤回|回滚|元に戻して|取り消して)",
)
# These say that a problem has outlasted an attempt, so they hold in a new session too.
_PERSISTS = (
    rf"(?:(?!if |whether |should |does |do |is |are )\S+ ){{0,5}}still (?:\w+{_NOT}|not\b|no\b"
    r"|fail|crash|broken|wrong|happen|hang|(?:get|getting|see|seeing|have|has|gives?|shows?|throws?)"
    r" (?:\S+ ){0,3}(?:errors?|issues?|problems?|bugs?|warnings?|failures?))"
    r"|(?:\S+ ){0,5}(?:exact same|same) (?:error|issue|problem|failure|reason)(?! as| in| for)"
    rf"|(?:that|this|it|(?:the|your) (?:\w+ )?(?:fix|change)) "
    rf"(?:did{_NOT} (?:work|help|fix)|broke)",
    r".{0,40}(?:immer noch|noch immer|weiterhin) "
    r"(?:nicht|kaputt|falsch|der(?:selbe| gleiche)? fehler)",
    r".{0,40}(?:toujours pas|toujours (?:la même|le même|cassé))",
    r".{0,40}(?:sigue (?:sin|fallando|roto|dando)|(?:todavía|aún) no funciona)",
    r".{0,40}(?:ainda não funciona|continua (?:falhando|quebrado|sem funcionar|dando erro))",
    r".{0,40}(?:ancora non funziona|non funziona ancora|ancora lo stesso)",
    r".{0,40}nog steeds (?:niet|kapot|dezelfde)",
    r".{0,40}fortfarande (?:inte|fel|trasig|samma)",
    r".{0,40}(?:(?:вс[её] ещ[её]|вс[её] равно|по-прежнему) (?:не работает|падает|ошибка)"
    r"|та же ошибка)|не помогло",
    r".{0,20}(?:还是|仍然|依然)(?:不行|不对|报错|失败|不能|没有?用|有问题)",
    r".{0,20}(?:まだ.{0,8}(?:動かない|動きません|エラー|失敗)|直って(?:い?ない|いません))",
)
_FAILS = (
    rf"(?:(?:that|this|it) )?(?:does|did|is){_NOT} (?:work|help)|not working"
    r"|(?:that|this|it)(?:'s| is) (?:wrong|incorrect|broken|not (?:true|right|correct|fixed))"
    r"|you(?:'re| are) wrong|you broke|wrong\W*$|nothing (?:changed|happened)",
    r"(?:das |es )?(?:funktioniert|geht|stimmt) (?:so )?nicht|das ist falsch",
    r"(?:ça|cela) (?:ne )?(?:marche|fonctionne) pas|c'est faux",
    r"(?:eso |esto )?(?:no funciona|está mal)",
    r"(?:isso |isto )?(?:não funcion(?:a|ou)|está errado)",
    r"non funziona|è sbagliato",
    r"(?:dat|dit|het) (?:werkt|klopt) niet|dat is fout",
    r"det (?:fungerar|funkar|stämmer) inte|det är fel",
    r"(?:это )?(?:не работает|неправильно|неверно)",
    r"这?样?(?:不对|不行|错了)|你搞错",
    r"動かない|動きません|間違って",
)
_WANTS_OTHER = (
    r"(?:(?:that|this)(?:'s| is) )?not what i\b|i meant\b|i was talking about"
    r"|no (?:i|it|we|that|this)(?:'s)? |(?:we|you) got (?:this|that|it) wrong"
    rf"|i did{_NOT} (?:ask|say|want|mean|tell)"
    rf"|i do{_NOT} (?:like|want) (?:this|that|it|these|the)\b"
    rf"|(?:it|that|this) should{_NOT} |(?:i told you|i said)\b"
    rf"|(?:\w+ )?let'?s not |you should{_NOT} have"
    r"|(?:the )?(?:opposite|inverse|other way a?round)\b",
    r"ich meinte|so nicht|das wollte ich nicht",
    r"(?:ce n'est|c'est) pas ce que|je voulais dire",
    r"(?:eso )?no es lo que|me refería",
    r"não (?:é|era|foi) (?:isso|o que)|eu quis dizer",
    r"non è (?:quello|ciò) che|intendevo",
    r"ik bedoelde|dat is niet wat",
    r"jag menade|det var inte (?:det|vad) jag",
    r"я имела? в виду|я (?:этого )?не просил|(?:это )?не то\b",
    r"我的意思是|我不是说|不是这样|这?不是我要的",
    r"そうじゃな|そうではな|違う|違います",
)
# "No" is also a determiner, and Portuguese for "in the", so it needs its punctuation.
_NO = r"(?:(?:no ?)+|nope|nah|nein|non|não|nee|nej|нет|不是?|いいえ|いや)\s*(?:[,.!，。、！—–]|$)"
# Enough only from a person who has stopped the agent.
_STOP = (
    rf"(?:do{_NOT}|never|stop|not (?:that|this|like))\b|.*\binstead\b|why (?:are|did) you"
    r"|(?:stopp|halt|arrête|no hagas|não faça|fermati|niet doen|sluta|стоп|не надо)\b"
    r"|不要|别|やめて"
)
# Enough only if the prompt is about what the agent has just changed.
_COMPLAINT = (
    r"(?:(?!i |we |you |why |what |how |make |ensure )\S+ ){0,7}\S+?"
    rf"(?:(?: do| does| is| are|'s){_NOT} "
    r"(?:work|open|show|load|render|appear|updat|display|chang|start|run)"
    r"| (?:is|are) (?:broken|still))"
    rf"|i (?:still )?(?:do|can)(?:{_NOT}|'t|not) see\b|(?:\S+ ){{0,6}}i still (?:see|get)\b"
)
# Enough only if the agent then gives way, or changes what it has just written.
_DOUBT = (
    r"^(?:(?:yes|yeah|ok(?:ay)?|hm+),? )?but\b|^sorry\b|[,.] ?not (?:the|an?|just|x|in|on)\b"
    r"|\b(?:instead|rather|unnecessary|from scratch|i thought|are you sure|not sure i like"
    rf"|(?:^|is |are |still )too? (?:much|many)|(?:do|does){_NOT} (?:need|want)|no need"
    rf"|should{_NOT}|you did{_NOT}|but i want|(?:is|this|it's) wrong|we only|get rid of"
    r"|(?:can|must) ?not|can't|stattdessen|plutôt|en (?:vez|lugar) de|em vez de|invece|in plaats"
    r"|istället|вместо)\b|而不是|ではなく"
)
# How an agent opens its reply when it has been shown to be wrong.
_GIVES_WAY = (
    r"\b(?:you(?:'re| are) (?:\w+ )?right|du hast recht|(?:tu as|vous avez) raison|tienes razón"
    r"|tem razão|hai ragione|je hebt gelijk|du har rätt|(?:ты|вы) правы?)\b|你说得对|おっしゃる通り"
)
_ADMITS_FAULT = r"\b(?:my (?:mistake|bad)|i was wrong|i mis(?:read|understood)|right to push)\b"
_CLAUSE_END = r"[.!?,;:]+(?:\s+|$)|[\n。！？，、]|\s[—–-]\s"
_LEAD_IN = (
    r"(?:(?:ok(?:ay)?|hm+|well|but|and|so|oh|wait|sorry|actually|dude|now|please|just|i think"
    r"|bitte|aber|mais|pero|mas|ma|maar|men|но)\s+)*"
)
_CONDITION = r"(?:if|when|unless|in case|wenn|falls|si|se|als|om|если)\b|如果|もし"


def find_objection(prompt: str, *, was_asked: bool = False, has_stopped: bool = False) -> str:
    """Return `UNDONE`, `REFUTED` or `CORRECTED` if a prompt objects to the last turn, or else "".

    If the person `was_asked` a question, a "no" only answers it. If they `has_stopped` the agent,
    any prohibition is an objection.
    """
    clauses = _split_opening(prompt)
    tables = ((UNDONE, _UNDO), (REFUTED, _PERSISTS), (REFUTED, _FAILS), (CORRECTED, _WANTS_OTHER))
    for kind, patterns in tables:
        if _has_clause(patterns, clauses):
            return kind
    says_no = not was_asked and re.match(_NO, prompt[:40].strip().lower())
    return CORRECTED if says_no or (has_stopped and _has_clause((_STOP,), clauses)) else ""


def is_complaint(prompt: str) -> bool:
    """Return whether a prompt says, in English, that some named thing does not work."""
    return _has_clause((_COMPLAINT,), _split_opening(prompt))


def asks_to_undo(prompt: str) -> bool:
    """Return whether a prompt asks to take something back: "that", or a thing that it names."""
    clauses = _split_opening(prompt)
    return _has_clause(_UNDO, clauses) or _has_clause(_UNDO_NAMED, clauses)


def has_doubt(prompt: str) -> bool:
    """Return whether a prompt opens with words that may be an objection, but often are none."""
    return re.search(_DOUBT, _extract_opening(prompt)) is not None


def gives_way(reply: str) -> bool:
    """Return whether an agent's reply opens by agreeing that the person is right."""
    return re.search(_GIVES_WAY, reply[:_MAX_OPENING_CHARS].lower().replace("’", "'")) is not None


def admits_fault(reply: str) -> bool:
    """Return whether an agent's reply opens by saying, in English, that it was wrong."""
    return re.search(_ADMITS_FAULT, reply[:_MAX_OPENING_CHARS].lower()) is not None


def disputes_earlier_work(prompt: str) -> bool:
    """Return whether a session's first prompt says that work before it failed or must be undone."""
    clauses = _split_opening(prompt)
    return _has_clause(_UNDO, clauses) or _has_clause(_PERSISTS, clauses)


def _extract_opening(prompt: str) -> str:
    """Return the start of a prompt's prose in lower case, with an x for each quotation."""
    prose = "\n".join(extract_prose(prompt[: 8 * _MAX_OPENING_CHARS]))[:_MAX_OPENING_CHARS]
    # What is in quotes is the name of something, or another's words.
    return re.sub(r'"[^"\n]*"|`[^`\n]*`', "x", prose.lower().replace("’", "'"))


def _split_opening(prompt: str) -> list[str]:
    """Return the first clauses of a prompt in lower case, up to any that makes a condition."""
    clauses = []
    for part in re.split(_CLAUSE_END, _extract_opening(prompt)):
        clause = re.sub(f"^{_LEAD_IN}", "", part.strip())
        if re.match(_CONDITION, clause):
            break
        clauses.append(clause)
    return clauses


def _has_clause(patterns: tuple[str, ...], clauses: list[str]) -> bool:
    """Return whether any clause starts with one of the patterns, of which the first is English.

    Compiling them takes longer than a search. So for unaccented text, another language's is tried
    only if the text is not plainly English, and has one of that pattern's words.
    """
    words = set(re.findall(r"[^\W\d_]+", " ".join(clauses)))
    if all(map(str.isascii, words)):
        is_english = len(words.intersection(_ENGLISH_WORDS.split())) >= _MIN_ENGLISH_WORDS
        others = () if is_english else patterns[1:]
        words = {word for word in words if len(word) > 2}
        patterns = (patterns[0], *(item for item in others if words & _list_words(item)))
    return any(any(map(_compile(pattern).match, clauses)) for pattern in patterns)


@cache
def _list_words(pattern: str) -> frozenset[str]:
    """Return the runs of letters in a pattern."""
    return frozenset(re.findall(r"\w+", re.sub(r"\\.", " ", pattern)))


@cache
def _compile(pattern: str) -> re.Pattern[str]:
    """Compile a pattern on first use, which a hook that imports this module may never reach."""
    return re.compile(pattern)
