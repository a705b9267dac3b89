"""Which passage answers a "why", and what heads a hit."""

DIRECT = "Floats round cents wrongly, and the ledger must balance."
ASIDE = "Decimal prices are slower than floats, because each one is an object."


def search(shop, query):
    shop.memory.index()
    return shop.memory.search(query)


def test_a_why_that_was_asked_before_gets_the_start_of_its_reply(shop):
    reply = f"Good question. Let me think.\n\n{DIRECT}\n\n{'Sums are exact. ' * 50}\n\n{ASIDE}"
    shop.talk("old").turn("why are prices decimal and not floats?", reply)

    (hit,) = search(shop, "why do we use decimal for prices instead of floats")

    assert hit.snippet.startswith(DIRECT)


def test_the_persons_view_is_shown_with_its_reply_and_not_the_work_that_followed(shop):
    view = "The retry banner misleads, few failures pass on a second go. Thoughts?"
    talk = shop.talk("old").turn(view, "Agreed. A declined card stays declined at checkout.")
    talk.user("yes please").edit(shop.folder / "pay.py", "banner()", "pass")
    talk.answer("Removed the retry banner from checkout, since you asked.")

    (hit,) = search(shop, "why no retry banner at checkout")

    assert (hit.snippet, hit.conclusion) == (view, "A declined card stays declined at checkout.")


def test_filler_is_no_answer(shop):
    reply = "Good clarification. Let me compare them.\n\nThe till is the better home."
    shop.talk("old").turn("I meant the voucher codes", reply)

    assert search(shop, "voucher codes")[0].conclusion == "The till is the better home."


def test_the_title_heads_a_listing_and_a_turn_with_an_unrelated_prompt(shop):
    title, chore = "Export the ledger as spreadsheets", "delete stale remote tags, leave upstream"
    talk = shop.talk("old", days=1).turn(title)
    talk.turn(chore, "The ledger export has quarterly sheets.")

    assert search(shop, "quarterly")[0].title == title
    assert search(shop, "where did I stop")[0].title == title
    assert search(shop, "stale remote tags")[0].title == chore
