"""Synthetic sentence pairs and posts, made from templates that a small model can learn."""

import csv
import io
import json
from random import Random

_PEOPLE = "man", "woman", "boy", "girl", "teacher", "farmer", "doctor", "student", "tourist"
_LOOKS = "young", "tall", "small", "smiling", "tired", "barefoot", "cheerful", "quiet"
# What someone does, and a vaguer way to say it.
_ACTIONS = {
    "riding a bicycle": "moving",
    "running": "exercising",
    "playing the guitar": "making music",
    "singing": "performing",
    "eating a sandwich": "having food",
    "drinking coffee": "having a drink",
    "reading a newspaper": "looking at something",
    "kicking a ball": "playing",
    "carrying a box": "holding something",
    "painting a fence": "working",
}
_PLACES = "in the park", "on the beach", "near a river", "on a street", "in a field", "by a lake"
_GUESSES = "to win a prize", "for a birthday", "before an exam", "with a cousin", "on vacation"
_DENIALS = "asleep in bed", "sleeping at home", "alone in jail", "not outdoors", "doing nothing"

_TOPICS = "movie", "weather", "coffee", "game", "concert", "book", "pizza", "trip", "party", "job"
_TIMES = "today", "tonight", "this morning", "again", "this week", "right now", "so far"
_MOODS = {
    "0": ("awful", "terrible", "boring", "horrible", "sad", "miserable", "annoying", "bad"),
    "4": ("great", "wonderful", "lovely", "amazing", "fun", "excellent", "beautiful", "good"),
}
_POSTS = (
    "the {topic} is {mood} {time}",
    "What a {mood} {topic} {time} !",
    "my {topic} was really {mood}",
    "{time} the {topic} seems {mood} , just {other}",
    "I think this {topic} is so {mood} {time}",
)
_NOISE = 0.05  # the share of rows that get a random label, so that no model is perfect


def pairs(count: int, rng: Random) -> str:
    """Return `count` sentence pairs as SNLI's JSONL. As in SNLI, a few have no majority label."""
    lines = []
    for _ in range(count):
        person, action, place = map(rng.choice, (_PEOPLE, list(_ACTIONS), _PLACES))
        hypotheses = {
            "entailment": f"{rng.choice(['Someone', 'A person', f'The {person}'])} is "
            f"{rng.choice([action, _ACTIONS[action]])} "
            f"{rng.choice(['outside', 'outdoors', place])}.",
            "neutral": f"The {person} is {action} {rng.choice(_GUESSES)}.",
            "contradiction": f"The {rng.choice(_PEOPLE)} is {rng.choice(_DENIALS)}.",
        }
        label = rng.choice(list(hypotheses))
        row = {
            "gold_label": rng.choice([*hypotheses, "-"]) if rng.random() < _NOISE else label,
            "sentence1": f"A {rng.choice(_LOOKS)} {person} is {action} {place}.",
            "sentence2": hypotheses[label],
        }
        lines.append(json.dumps(row) + "\n")
    return "".join(lines)


def posts(users: int, rng: Random) -> str:
    """Return posts as Sentiment140's CSV. Users differ in mood, topics and number of posts."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for user in range(users):
        positive_share, topics = rng.random(), rng.sample(_TOPICS, 4)
        for number in range(rng.randint(1, 30)):
            label = "4" if rng.random() < positive_share else "0"
            mood, other = rng.sample(_MOODS[label], 2)
            post = rng.choice(_POSTS).format(
                topic=rng.choice(topics), mood=mood, other=other, time=rng.choice(_TIMES)
            )
            label = rng.choice(list(_MOODS)) if rng.random() < _NOISE else label
            date = "Mon Jun 01 12:00:00 UTC 2009"
            writer.writerow([label, 100 * user + number, date, "NO_QUERY", f"user{user}", post])
    return text.getvalue()
