"""Arrange cards into the groups and pages of a screen."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from scenelab.datasets.label_sets import get_strata
from scenelab.errors import ScenelabError
from scenelab.server.labelling.messages import Card, Group, Screen, ScreenRequest, Setup


def group_by_class(cards: Iterable[Card], setup: Setup) -> list[Group]:
    """Group cards by their saved or else suggested label, in the order of `setup.classes`.

    A card with several labels goes under the first of them, beside those with the same labels.
    """
    class_indices = {name: index for index, name in enumerate(setup.classes)}

    def get_class_index(name: str) -> int:
        return class_indices.get(name, len(class_indices))

    def list_names(card: Card) -> list[str]:
        names = get_strata(card.annotation.label or card.suggestion, setup.task)
        return sorted(names, key=get_class_index)

    cards_by_name = defaultdict(list)
    for card in sorted(cards, key=lambda card: list(map(get_class_index, list_names(card)))):
        cards_by_name[list_names(card)[0]].append(card)
    return [
        Group(kind="class" if name else "unsuggested", name=name, cards=class_cards)
        for name, class_cards in cards_by_name.items()
    ]


def select_page(paths: Sequence[str], request: ScreenRequest) -> Sequence[str]:
    """Return the part of a view's `paths` that `request` asks for."""
    return paths[request.offset : request.offset + request.count]


def build_page(groups: Sequence[Group], total: int, request: ScreenRequest) -> Screen:
    """Return a page of a view that has `total` images, and keeps them when they are confirmed."""
    end = request.offset + request.count
    return Screen(groups=groups, total=total, next_offset=end if end < total else None)


def build_view_error(request: ScreenRequest) -> ScenelabError:
    """Return the error for a request whose view doesn't exist."""
    return ScenelabError(f"view={request.view!r} is unknown; reload the page")
