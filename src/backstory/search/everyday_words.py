"""The English words that turn up in any software project, and so identify no subject.

How rare a word is among the saved facts says little: of fifty facts, only one has "instead".
"""

from functools import cache

from backstory.core.terms import filler_terms, map_forms_to_terms, split_terms

_GENERAL = """
able above accept across act actual against ago ahead allow almost alone along already although
among another answer anything anyway anywhere appear apply approach area around ask assume
available avoid away back bad base because become begin behind believe below best better big bit
both bottom break bring call cannot care carry case catch cause certain choice choose clean clear
close come common compare complete confirm consider contain correct cost count couple cover cut day
decide deep describe description detail different direct double down drop due each early easy eight
either empty end enough ensure entire especially etc even ever every everything exact example
except exist expect explain extra fact fall far fast feel few figure final find fine finish first
five follow forget form forward four free fresh front full fully further general goes gone group
guess half hand happen hard head hear here high hit hold hour however hundred important improve
include inside instead itself keep kind large later lead least leave left length less level limit
little live long lose lot low manual match matter maybe mean mention middle mind minute miss moment
month more most move name near necessary neither nice nine nobody none normal note nothing notice
number often old once only order original other otherwise outside own part pass past people per
perhaps person pick piece place plain plan plus point possible prefer present pretty prevent
previous probably problem proper provide put question quick quite rather reach read ready real
reason recent remain replace require rest result row same say second seem send sense separate set
seven several share short side simple since single sit six size skip slow small someone something
sometimes soon sort sound special specific split stand start stay step stop stuff suggest talk ten
third though three through time today together tomorrow top total touch true turn twice two under
understand unless until upon usual via wait week well whatever whenever whether while whole within
without wonder word worth write wrong year yesterday yet
"""
_SOFTWARE = """
access action api app application argument array auth auto automatic backend binary block body
branch browser bug build byte cache character ci class cli client clone code column command comment
commit compile component config configuration conflict connect connection constant container
content context convert copy crash data database debug default define delete dependency design dev
developer development diff directory disable doc docker document documentation download edit enable
endpoint entry env environment error event execute exit export fail failure feature fetch field
file filter fix flag folder format frontend function generate git github handle handler hash header
helper history hook host http https id image implement implementation import index info init input
install instance integration interface issue item java javascript job json key language layer
library line link lint linux list load local log logic loop machine main manage map mark markdown
master memory merge message method mode model module native network object operation option output
owner package page param parameter parse patch path pattern perform pin pr print process program
project property pull push py python query readme rebase record ref refactor reference release
remote remove rename repo report repository request reset resolve response restart retry return
revert review root rule runtime save screen script search section select server service session
setting setup shell source stack state status store string structure style support switch sync
system tab table tag target task team terminal test text token tool track tree trigger ts type
typescript ui unit upgrade upload url user valid value variable verify version view warn warning
web window workflow wrap yaml
"""


@cache
def everyday_terms() -> frozenset[str]:
    """Return the everyday words and the fillers as search terms, with their irregular forms."""
    return frozenset(map_forms_to_terms([*split_terms(_GENERAL + _SOFTWARE), *filler_terms()]))
