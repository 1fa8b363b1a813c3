"""Classes are matched by name, ignoring case, wherever two lists of them meet."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mmssl.errors import MmsslError
from mmssl.io.files import listing
from mmssl.io.ids import id_order, normal_id
from mmssl.io.records import Id


class Category(NamedTuple):
    """A class as a file declares it."""

    id: Id
    name: str
    parent: str = ""


def name_key(name: object) -> str:
    """The form in which class names are compared."""
    return unicodedata.normalize("NFC", str(name)).strip().casefold()


def by_class(values: Mapping[str, float] | Sequence[float] | float, classes: Sequence[str], what: str) -> np.ndarray:
    """A setting as one float per class, NaN where a mapping does not give it. `what` names it in errors.

    `values` is a mapping from class names, a sequence in the order of `classes`, or one number for all.
    """
    if isinstance(values, Mapping):
        given = {name_key(name): value for name, value in values.items()}
        known = [name_key(name) for name in classes]
        if unknown := [name for name in values if name_key(name) not in known]:
            raise MmsslError(f"{what} names {listing(unknown)}, but the classes are {listing(classes)}.")
        if len(given) < len(values):
            raise MmsslError(f"{what} names a class twice among {listing(values)}. Case does not tell names apart.")
        values = [given.get(key, np.nan) for key in known]
    try:
        numbers = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise MmsslError(f"{what} must hold one number per class, but is {values!r}.") from error
    if numbers.shape not in ((), (len(classes),)):
        raise MmsslError(f"{what} has {numbers.size} numbers for the {len(classes)} classes {listing(classes)}.")
    return np.full(len(classes), numbers)


def choose_categories(
    categories: Sequence[Category], used: Collection[Id], classes: Sequence[str] | None, faults: list[str]
) -> list[Category]:
    """The file's category for each of `classes`, under the name given there.

    Without `classes`, all in id order, less unused parents. `used` holds the normal ids that have boxes.
    What does not match is added to `faults`.
    """
    parent_names = {name_key(category.parent) for category in categories}

    def is_idle_parent(category: Category) -> bool:
        name = name_key(category.name)
        return normal_id(category.id) not in used and name in parent_names and name != name_key(category.parent)

    def standing(category: Category) -> tuple[bool, ...]:
        return normal_id(category.id) in used, not is_idle_parent(category), normal_id(category.id) != 0

    by_name: dict[str, Category] = {}
    for category in sorted(categories, key=standing, reverse=True):
        first = by_name.setdefault(name_key(category.name), category)
        if first is not category and normal_id(category.id) in used:
            faults.append(
                f"categories {first.id!r} and {category.id!r} both have boxes and are both named {category.name!r}. "
                "Merge them or rename one."
            )
    declared = sorted(by_name.values(), key=lambda category: id_order(category.id))
    if classes is None:
        return [category for category in declared if not is_idle_parent(category)]
    if len({name_key(name) for name in classes}) < len(classes):
        faults.append(f"the config names a class twice among {listing(classes)}. Case does not tell names apart.")
    if not categories:
        return [Category(number, name) for number, name in enumerate(classes, 1)]
    if unknown := [name for name in classes if name_key(name) not in by_name]:
        faults.append(
            f"no category is named {listing(unknown)}. The config has {listing(classes)}; the file has "
            f"{listing(category.name for category in declared)}. Correct the config's classes, or add the category."
        )
    return [by_name[name_key(name)]._replace(name=name) for name in classes if name_key(name) in by_name]
