"""The wording that shows what a prompt is doing. `purpose` applies it, to text in lower case.

Compiling a pattern costs a hook more than all the matching. So an English pattern is compiled only
if the text has one of its words, and the other languages have plain phrases: a line for each of
German, French, Spanish, Portuguese, Italian, Dutch, Swedish, Russian, Chinese and Japanese.
A phrase is whole words, unless it ends in `*` or its script has no spaces.
"""

from typing import NamedTuple


class Cues(NamedTuple):
    """The signs of one purpose."""

    english: dict[str, str]
    """Patterns, each under some words of which the text must contain one."""
    phrases: str
    """Separated by commas and line breaks."""


CLAUSE_START = r"(?:^|[.!?,;:] |\b(?:please|now|ok|okay|so|and|then|can you|could you|let'?s) )"
_CHANGE_VERBS = (
    "use switch replace move migrate add remove drop enable disable put store try upgrade"
)
_PAST_VERB = (
    r"(?:\w{2,}(?<!e)ed|agreed|did|made|said|had|wrote|built|chose|ran|took|went|found|left|spoke)"
)

# A review's findings are full of the words of problems and of the past.
CHORE = CLAUSE_START + r"review (?:th|my|all|again)"

CONTINUE = Cues(
    {
        "continue resume finish": CLAUSE_START + r"(?:continue|resume|finish)"
        r"(?= (?:the|with|on|our|my|work|from|what|where|up)|\W*$)\b",
        "carry keep pick": CLAUSE_START + r"(?:carry on|keep going|pick (?:\w+ )?(?:back )?up)\b",
        "where": r"where (?:were we|(?:did |had )?(?:we|i|you) (?:leave|left|stop|get to))\w*",
        "doing working": r"what (?:were we|was i) (?:doing|working)",
    },
    """
    mach weiter, machen wir weiter, weitermachen, weiter mit, wo waren wir, stehen geblieben
    continuons, continuez, reprends, reprenons, on reprend, où en étions, où on en était
    continúa, continuemos, sigamos, sigue con, retoma*, dónde nos quedamos, dónde lo dejamos
    vamos continuar, continue com, continue de onde, retome, onde paramos, onde parámos
    continua con, continua com, continuiamo, riprendi*, dove eravamo
    ga verder, ga door, verdergaan, verder met, waar waren we
    fortsätt, var var vi, där vi slutade
    продолж*, где мы остановились, на чём мы остановились, на чем мы остановились
    继续, 接着做, 做到哪
    続き, 続けて, 再開
    """,
)

# These cannot mean this conversation, or seldom do.
OTHER_SESSION = Cues(
    {
        "remember recall remind": r"(?:do|did|don't) you (?:remember|recall)|remind me"
        r"|remember (?:when|how|what|why|the)\b",
        "session conversation chat": r"\b(?:another|other|previous|earlier|last|past|old)"
        r" (?:session|conversation|chat)",
        "last yesterday day": r"\b(?:last (?:time|week|month|night)|yesterday|the other day)\b",
        "ago": r"\b(?:we|i|you)(?: [\w']+){1,8} (?:days?|weeks?|months?|while) ago\b",
        "before": r"\b(?:seen|had|hit|done|fixed|solved|tried) (?:this|that|it)(?: \w+)? before\b",
    },
    """
    erinnerst du, weißt du noch, letztes mal, letzten mal, gestern, neulich, letzte woche, damals
    tu te souviens, te rappelles, la dernière fois, hier soir, l'autre jour, la semaine dernière
    recuerdas, te acuerdas, la última vez, la vez pasada, ayer, el otro día, la semana pasada
    lembra, última vez, ontem, outro dia, semana passada
    ti ricordi, l'ultima volta, la volta scorsa, ieri, l'altro giorno, settimana scorsa
    weet je nog, herinner je, vorige keer, gisteren, vorige week
    minns du, kommer du ihåg, förra gången, igår, förra veckan
    помнишь, помните, прошлый раз, вчера, прошлой неделе, прошлой сессии
    还记得, 上次, 上一次, 昨天, 上周
    覚えている, 覚えてる, 覚えています, 前回, この前, 昨日, 先週
    """,
)

PAST = Cues(
    {
        "just already recently previously once": r"\b(?:we(?:'ve| have| had)?"
        rf" (?:just|already|recently|previously|once)|you just) (?:\w+ ){{0,2}}?{_PAST_VERB}\b",
        "we": rf"\b(?:(?:as|like|way|how|what|stuff|think) we(?:'ve| have)? {_PAST_VERB}"
        r"|we(?:'ve| have| had)? (?:decided|agreed|said|discussed|chose|talked|tried|used to)"
        r"|haven'?t we|have we (?:ever|already))\b",
        "did": r"\b(?:(?:why|how|what|when|where|which \w+) did(?:n't)? (?:we|i)|didn'?t we"
        r"|did we (?:ever|already|decide))\b",
        "before earlier purpose": r"\b(?:(?:as|like) (?:before|earlier)|on purpose)\b",
        "was": r"\bwhat was (?:the|that|our)\b",
        "again": r"\b(?:how|what|where|which)(?: [^\s.?,)]+){2,10} again\b",
    },
    """
    haben wir, hatten wir, wie vorher, wie zuvor, wie früher, absichtlich, wir hatten
    on avait, nous avions, avons nous, a t on, comme on a, comme avant, on a déjà, on a décidé
    hicimos, decidimos, habíamos, arreglamos, resolvimos, elegimos, como antes, a propósito
    fizemos, tínhamos, corrigimos, resolvemos, escolhemos, de propósito
    avevamo, come abbiamo, perché abbiamo, abbiamo già, abbiamo deciso, come prima, di proposito
    hebben we, hadden we, zoals eerder, zoals we, we hadden, met opzet
    gjorde vi, vi gjorde, löste vi, valde vi, vi bestämde, som förut, som tidigare, med flit
    как мы, почему мы, зачем мы, мы уже, мы решили, как раньше, мы делали
    之前我们, 我们之前, 以前, 当时, 像之前, 之前是, 之前怎么, 我们决定
    前に, 前と同じ, でしたっけ, だっけ, たっけ
    """,
)

# A session's first prompt that says what "you" did counts on a memory of another session.
DONE_EARLIER = Cues(
    {"you": rf"(?<!if )(?<!when )(?<!once )(?<!after )\byou(?:'ve| have)? {_PAST_VERB}\b"}, ""
)

# Says that the past which is meant is the last few days.
RECENT_WORDS = ("just", "already", "recently", "yesterday")

PROBLEM = Cues(
    {
        "fail crash broke breaks flak": r"\b(?:fail(?:s|ed|ing)?|crash\w*|broken?|breaks|flaky)\b",
        "hang freezes stuck leak slow": r"\b(?:hangs|hanging|freezes|stuck|leak(?:s|ing)|slow)\b",
        "tim blow throws panics": r"\b(?:tim(?:es|ed|ing) out|blows? up|throws|panics)\b",
        "regress wrong twice anymore": r"\b(?:regress\w+|wrong|twice|anymore)\b",
        "back before used": r"\b(?:is back|worked before|used to work)\b",
        "error exception bug": r"\b(?:an?|this|that|these|same|the \w+|get|getting|got)"
        r" (?:\w+ )?(?:error|exception|bug)s?\b",
        "issue problem": r"\b(?:the|this|same) (?:issue|problem) (?:again|that)\b",
        "not n't doesnt dont isnt cant wont didnt stopped": r"(?:\bnot|n'?t|stopped) (?:\w+ )?"
        r"(?:work|load|render|start|compil|build|show|open|connect)",
        # Saying how a thing should behave tells that it does not.
        "should": r"(?<!\bwe)(?<!\bi)(?<!\byou) should (?:display|show|appear|be (?:visible|shown))"
        r"|\bshould(?: not|n't) (?:display|show|appear|be (?:visible|shown))",
        "instead": r"\b(?:but|and)(?: \S+){1,4} (?:was|were|is|got)(?: \S+){1,9} instead\b",
    },
    """
    fehler*, stürzt, absturz, schlägt fehl, funktioniert nicht, geht nicht, kaputt, hängt
    erreur*, plante, échoue, ne marche p*, ne fonctionne p*, cassé*
    falla*, un error, el error, no funciona, se cuelga, se cae, roto
    erro, falha*, não funciona, trava, quebr*
    errore, fallisce, non funziona, si blocca, va in crash
    fout, foutmelding, crasht, faalt, mislukt, werkt niet, loopt vast
    kraschar, misslyckas, fungerar inte, funkar inte, felet, ett fel, trasig*
    ошибк*, пада*, упал*, не работает, слома*, зависа*, вылета*
    报错, 错误, 崩溃, 失败, 出错, 不工作, 卡住, 超时
    エラー, 失敗, 落ち, クラッシュ, 動かな, 動きません, バグ, 文字化け
    """,
)

# A question that the past may have answered, though it does not say so.
QUESTION = Cues(
    {
        "why how": CLAUSE_START + r"(?:why (?:is|are|was|were|do|does|did)"
        r"|how (?:do|can|should) (?:i|we))\b",
        "which what where": r"^(?:which|what|where)\b[^.?!\n]{0,60}"
        r"\b(?:is|are|does|do)\b[^.?!\n]*\?$",
        "need command": r"what do (?:i|we) need to do|(?:give me|what's|what is) (?:a|the) command",
    },
    """
    warum, wieso, weshalb
    pourquoi
    por qué
    por que, porquê
    perché
    waarom
    varför
    почему, зачем
    为什么, 为何
    なぜ, どうして
    """,
)

PROPOSAL = Cues(
    {
        "let about what why": r"\b(?:let'?s|(?:what|how) about|what if|why (?:not|don't we))\b",
        "should could can shall": r"\b(?:(?:should|could|can|shall) we|we (?:should|could))\b",
        "want like suggest": r"\bi(?:(?: want|'d like| would like) to| suggest)\b",
        _CHANGE_VERBS: rf"{CLAUSE_START}(?:{_CHANGE_VERBS.replace(' ', '|')})\b",
    },
    """
    lass uns, sollten wir, wie wäre es, verwende, benutze, nutze, ersetze
    et si on, on pourrait, on devrait, utilise*, utilisons, remplace*, passons
    y si, deberíamos, podríamos, usemos, usa, vamos a, cambia*, reemplaza
    que tal, devíamos, deveríamos, vamos, troque, substitua
    dovremmo, potremmo, usiamo, passiamo, sostituisci
    laten we, zullen we, gebruik, vervang
    låt oss, ska vi, borde vi, använd, byt
    давай*, может, использу*, замени*, перейд*
    我们用, 改用, 换成, 要不, 不如, 试试, 改成
    ましょう, しよう, 使おう, 使って, はどう, 切り替え
    """,
)

# Words that point at the past, and so are not part of what is being looked for.
POINTING_WORDS = """
actually ago already another anymore aren back carry chat choice conversation day decide decision
design discuss ever exact finish follow isn issue keep leave left maybe month other pick previous
previously problem purpose recall recent recently remind resume said same seen session somehow stop
stuff talk time week yesterday
"""

# These say that something went wrong in the daily round, and not what.
ROUTINE_WORDS = "broken bug build ci crash error fail lint run test typecheck wrong"
