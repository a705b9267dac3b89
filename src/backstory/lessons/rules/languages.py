"""The plain forms of a rule in languages other than English, as patterns for lower-case text.

German, Dutch, Swedish, French, Spanish, Portuguese, Italian, Russian, Chinese, Japanese, Korean.
"""

STOP_WORD_LANGUAGES = (
    *("german", "dutch", "swedish", "french", "spanish", "portuguese", "italian", "russian"),
)

# No pattern syntax in these three: the prompt hook looks for each as plain text.
FROM_NOW_ON = (
    "ab jetzt|ab sofort|von nun an|von jetzt an|künftig|zukünftig|in zukunft|vanaf nu|voortaan"
    "|från och med nu|hädanefter|i fortsättningen|désormais|dorénavant|à partir de maintenant"
    "|à l'avenir|a partir de ahora|de ahora en adelante|desde ahora|a partir de agora"
    "|de agora em diante|daqui para frente|daqui pra frente|d'ora in poi|d'ora in avanti"
    "|da ora in poi|отныне|впредь|с этого момента|теперь всегда|в дальнейшем"
)
ALWAYS_OR_NEVER = (
    "immer|stets|niemals|nie|altijd|nooit|alltid|aldrig|toujours|jamais|siempre|nunca|jamás|sempre"
    "|mai|всегда|никогда"
)
UNSPACED_CUES = (
    "以后|以後|今后|今後|从现在|從現在|始终|总是|永远|永遠|一律|每次都|绝不|绝对不|千万不"
    "|これから|常に|必ず|絶対|いつも|決して|毎回|앞으로|이제부터|항상|절대"
)

# Chinese, Japanese and Korean. The cue must open a clause or come with a request's verb or ending.
UNSPACED_RULE = (
    r"(?:^|[，,、]|请)(?:以后|以後|今后|从现在|從現在)(?![再可会也]|有)"
    r"|(?:始终|总是|永远|永遠|每次都)(?:要|不要|都|别|使用|用|先)|一律|绝不要|绝对不[要能]|千万不要"
    r"|(?:今後|これから|常に|必ず|絶対|いつも|決して|毎回).*"
    r"(?:ください|下さい|[てで]ね?|こと|ように|[うるす]な|禁止|ほしい|ましょう)\W*$"
    r"|(?:앞으로|이제부터|항상|절대).*(?:줘요?|세요|십시오|해라|[지 ]마|할 ?것)\W*$"
)
# A sentence that opens with an article or a pronoun tells what happens, and asks for nothing.
SUBJECT = (
    r"(?:der|die|das|es|ich|er|sie|warum|de|het|ik|dat|det|den|jag|le|la|les|il|je|ça|ce|cela|el"
    r"|los|las|yo|esto|eso|me|se|o|os|as|eu|isso|ele|lo|i|io|questo|он|она|оно|они|я|это|у|почему)\b"
    r"|[lcj]'"
)
COMPLAINT = (
    r"\b(?:immer noch|noch immer|noch nie|immer wieder|nog altijd|toujours pas|fehl|stürzt"
    r"|funktioniert|faalt|werkt|misslyckas|fungerar|kraschar|échoue|plante|marche|falla|falha"
    r"|fallisce|funciona|funziona|sale|aparece|da error|dá erro|he|ho|vi|vu|mism[oa]|mesm[oa]|même"
    r"|stess[oa]|пада[ею]т|работает|выда[её]т|видел)\b|报错|失败"
)
FOR_NOW = (
    r"\b(?:vorerst|erstmal|diesmal|noch nicht|heute|voorlopig|nog niet|deze keer|tills vidare"
    r"|den här gången|pour l'instant|pour le moment|cette fois|pas encore|por ahora|todavía|aún"
    r"|esta vez|por enquanto|ainda|desta vez|per ora|per adesso|stavolta|questa volta|пока|сегодня"
    r"|в этот раз)\b|暂时|这次|先不|先别|今回|まだ|とりあえず"
)
NEGATIONS = (
    r"\b(?:nie|niemals|nicht|kein\w*|statt|nooit|niet|geen|aldrig|inte|jamais|pas|nunca|jamás|não"
    r"|mai|non|никогда|не|вместо)\b|不要|不用|不能|不再|绝不|别|禁止|ないで|ではなく|[うるす]な\W*$"
    r"|지 ?[마말]"
)
FILLERS = (
    rf"\b(?:{FROM_NOW_ON}|{ALWAYS_OR_NEVER}|bitte|danke|jetzt|graag|alsjeblieft|tack|merci|favor"
    r"|s'il (?:te|vous) plaît|gracias|ahora|obrigad[oa]|agora|favore|grazie|пожалуйста|спасибо"
    r"|(?:benutz|verwend|nutz)(?:en?)?|mehr"
    r"|gebruik|använd|utilisez?|usa|usar|usare|utiliza|используй(?:те)?)\b"
    rf"|{UNSPACED_CUES}|开始|使用|使|谢谢|一下|[请都用要的了吧把]"
)
CHORES = (
    r"\b(?:mach|weiter|committen?|pushen?|änderungen|ga|verder|wijzigingen|fortsätt|ändringarna"
    r"|fais|modifications|haz|sigue|continúa|continua|cambios|faça|faz|alterações|fai|modifiche"
    r"|сделай|продолжай|дальше|(?:за)?комм?ит\w*|(?:за)?пуш\w*|изменения)\b"
    r"|继续|提交|推送|代码|更改|コミット|プッシュ|続|変更"
)
RISKY_ACTION = (
    r"\b(?:lösch|entfern|veröffentlich|verwijder|publice|radera|supprim|publi[ceq]|déplo|borra"
    r"|elimin|despl[ie]|apag|exclu[ai]|cancell|pubblic|удал|опублик|задепло|выкат|(?:за)?пуш)"
    r"|删除|发布|部署|推送|削除|公開|デプロイ|プッシュ"
)
AND = r"und|dann|och|puis|et|y|luego|e|depois|poi|en|и|потом"
