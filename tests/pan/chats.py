"""Synthetic chats in which the party to find is a pushy seller."""

import random
from xml.sax.saxutils import escape

SELLER = [
    "buy the kettle today, the offer ends tonight",
    "pay the deposit now or lose the discount",
    "trust me, this kettle is a bargain, sign today",
    "last chance, the discount will not wait",
]
CUSTOMER = ["i am not sure that i need one", "let me think it over", "that seems dear to me"]
SMALL_TALK = [
    "did you see the match on sunday?",
    "the bus was late again",
    "we planted beans and leeks",
    "it rained all through the picnic",
    "how is your new bicycle?",
    "my bread did not rise",
]


def chat(rng, voices, messages=16):
    """(author, time, text) rows, the voices taking turns from a random one on."""
    authors, first = list(voices), rng.randrange(len(voices))
    turns = [authors[(first + n) % len(authors)] for n in range(messages)]
    return [
        (author, f"10:{n:02}", rng.choice(voices[author] if rng.random() < 0.7 else SMALL_TALK))
        for n, author in enumerate(turns)
    ]


def chats(sellers, others, prefix="", seed=0, messages=16):
    """Conversations by id, and the sellers."""
    rng, made = random.Random(seed), {}
    for n in range(sellers):
        made[f"{prefix}sale{n}"] = chat(
            rng, {f"{prefix}s{n}": SELLER, f"{prefix}c{n}": CUSTOMER}, messages
        )
    for n in range(others):
        pair = {f"{prefix}a{n}": SMALL_TALK, f"{prefix}b{n}": SMALL_TALK}
        made[f"{prefix}talk{n}"] = chat(rng, pair, messages)
    return made, {f"{prefix}s{n}" for n in range(sellers)}


def unrepeated(conversations):
    """Each line gets an ending of its own, or `train` would take all sellers for one person."""
    return {
        name: [(author, time, f"{text} {name}x{n}") for n, (author, time, text) in enumerate(rows)]
        for name, rows in conversations.items()
    }


def write_xml(path, conversations):
    lines = ["<conversations>"]
    for name, rows in conversations.items():
        lines.append(f'<conversation id="{name}">')
        lines += [
            f'<message line="{n}"><author>{escape(author)}</author><time>{time}</time>'
            f"<text>{escape(text)}</text></message>"
            for n, (author, time, text) in enumerate(rows, 1)
        ]
        lines.append("</conversation>")
    path.write_text("\n".join([*lines, "</conversations>\n"]), "utf-8")
    return path


def write_ids(path, ids):
    path.write_text("".join(f"{name}\n" for name in sorted(ids)), "utf-8")
    return path
