"""A composition sweep, which tests whether an extension still works beside others."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from windtunnel_core.suite.fields import Count, Name, Section, invalid

SweepDesign = Literal["subsets", "one_at_a_time", "leave_one_out", "factorial"]
StageName = Literal["screen", "narrow", "confirm", "explain"]

WITH_ALL = "with all"
"""No profile can have this name, because of its space."""
MAX_NEIGHBOURS = 60
MAX_IN_FACTORIAL = 4
MAX_SWEEP_TRIALS = 100_000


class Composition(Section):
    """A sweep that tests whether one extension still works beside others."""

    extension: Name
    """The extension that should keep working."""
    neighbours: Annotated[list[Name], Field(min_length=1, max_length=MAX_NEIGHBOURS)]
    """The extensions that its users may have too."""
    trials: Annotated[Count, Field(le=MAX_SWEEP_TRIALS)] = 400
    """The most that the sweep may use on each target."""
    design: SweepDesign = "subsets"
    """Which sets of neighbours are tried in the search for suspects."""
    seed: Annotated[int, Field(strict=True, ge=0)] = 0
    """Another seed makes another sweep, with trials of its own."""

    @property
    def members(self) -> list[str]:
        """The neighbours in an order that does not depend on the file's, and then the extension."""
        return [*sorted(self.neighbours), self.extension]

    @model_validator(mode="after")
    def _neighbours_differ(self) -> Self:
        for index, name in enumerate(self.neighbours):
            if name == self.extension:
                raise invalid(f"{name} cannot be its own neighbour", "remove it", "neighbours", index)
            if name in self.neighbours[:index]:
                raise invalid(f"{name!r} is listed twice", "remove one", "neighbours", index)
        return self

    @model_validator(mode="after")
    def _design_fits(self) -> Self:
        count = len(self.neighbours)
        if self.design == "factorial" and count > MAX_IN_FACTORIAL:
            what = f"a factorial takes at most {MAX_IN_FACTORIAL} neighbours, and there are {count}"
            raise invalid(what, "list fewer, or use `design: subsets`", "design")
        one_block = {"subsets": min(9, 2 * count + 1), "factorial": 2 ** (count + 1)}.get(
            self.design, count + 3
        )
        if self.trials < (fewest := one_block + 6):
            what = f"{self.trials} cannot hold one block of this design and a confirmation"
            raise invalid(what, f"make it at least {fewest}; ten neighbours take about 400", "trials")
        return self
