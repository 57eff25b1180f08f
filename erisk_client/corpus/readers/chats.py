"""PAN XML as a corpus, so that every line-up and every early measure applies to chats."""

from collections import defaultdict
from pathlib import Path

from erisk_client.data.corpus import Corpus, PackedHistory
from erisk_client.errors import InputError
from erisk_client.formats.labels import read_offenders
from erisk_client.formats.opening import kind_of
from erisk_client.formats.pan_xml import ROOT, read_conversations
from erisk_client.formats.xml import plain_name, root_tag


def is_pan(path: Path) -> bool:
    return kind_of(path) == ".xml" and path.is_file() and plain_name(root_tag(path)) == ROOT


def read_chats(path: Path, labels: Path | None, by_author: bool) -> Corpus:
    """Each message is a writing, in the file's order: PAN's times have no day and may run back.

    `labels` lists the offenders. A conversation is positive if one of them writes in it.
    """
    histories: dict[str, PackedHistory] = {}
    subjects_of: dict[str, list[str]] = defaultdict(list)
    for conversation in read_conversations(path):
        for message in conversation.messages:
            subject = message.author if by_author else conversation.id
            if subject not in histories:
                histories[subject] = PackedHistory(subject)
            histories[subject].append_text(message.text)
        for author in conversation.authors:
            subjects_of[author].append(author if by_author else conversation.id)
    if not histories:
        raise InputError(f"{path}: there are no messages in it")
    if not labels:
        return Corpus(histories)
    offenders = read_offenders(labels, subjects_of)
    positives = {subject for offender in offenders for subject in subjects_of[offender]}
    return Corpus(histories, {subject: int(subject in positives) for subject in histories})
