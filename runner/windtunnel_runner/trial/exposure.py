"""Decide from the wire whether each extension was listed and used."""

from dataclasses import dataclass
from typing import Literal

from windtunnel_core.loadout import Loadout
from windtunnel_core.records import Exposure, Listing
from windtunnel_core.skill import Skill
from windtunnel_runner.extensions import use
from windtunnel_runner.extensions.listing import combined, server_listing, skill_listing, text_listing
from windtunnel_runner.extensions.offer import Offer
from windtunnel_runner.extensions.strangers import stranger
from windtunnel_runner.extensions.wire import Wire

__all__ = ["Part", "Wire", "exposure", "parts_of", "stranger"]


@dataclass(frozen=True)
class Part:
    """One thing that an extension holds. A plugin has several."""

    kind: Literal["skill", "mcp", "text", "files", "bin", "hooks"]
    name: str
    listing: Listing
    is_default: bool
    selected: bool | None
    supplied: bool = False
    load_failed: bool = False


def exposure(name: str, loadout: Loadout, wire: Wire, *, cut_short: bool) -> Exposure:
    """It may be asked after any model call. `loadout` is the stored one, as `Bench.loadouts` gives it."""
    parts = parts_of(name, loadout, wire)
    offered = [part for part in parts if part.kind != "hooks"] or parts
    faults = [part.listing for part in offered if not part.is_default]
    is_at_fault = any(listing != "full" for listing in faults)
    listing = combined(part.listing for part in offered)
    if is_at_fault and "absent" not in faults:
        listing = combined(faults)  # or a default that is worse would hide it
    uses = {part.selected for part in parts}
    supplied = all(part.supplied for part in parts)
    is_unknown = None in uses or (cut_short and not supplied)
    return Exposure(
        name=name,
        listing=listing,
        listing_is_default=listing != "full" and not is_at_fault,
        supplied=supplied,
        selected=True if True in uses else None if is_unknown else False,
        load_failed=True in uses and all(part.load_failed for part in parts if part.selected),
    )


def parts_of(name: str, loadout: Loadout, wire: Wire) -> list[Part]:
    texts = (*loadout.instructions, *loadout.system_prompts, *(s.body for s in loadout.supplied_skills))
    parts = [_supplied(name, text_listing(text, wire)) for text in texts]
    parts += [_skill(skill, wire) for skill in loadout.skills]
    for server in loadout.mcp_servers:
        listing = server_listing(server.name, wire.offers.get(name, {}).get(server.name, Offer(())), wire)
        is_default = listing == wire.usual_listings.get("mcp")
        parts.append(Part("mcp", server.name, listing, is_default, use.was_called(server.name, wire)))
    if loadout.files:
        parts += _files(name, loadout, wire)
    # No harness lists programs or hooks: the agent learns of a program only by looking for it.
    if loadout.programs is not None:
        selected = use.was_run(loadout.programs, wire) if loadout.programs else None
        parts.append(Part("bin", name, "deferred", True, selected))
    if plugin := loadout.plugin_parts:
        parts += [_skill(item, wire) for item in plugin.commands]
        parts += [_agent(item, wire) for item in plugin.agents]
        parts += [Part("hooks", label, "deferred", True, None) for label in plugin.unseen]
    return parts


def _supplied(name: str, listing: Listing) -> Part:
    return Part("text", name, listing, False, listing != "absent", supplied=True)


def _skill(skill: Skill, wire: Wire) -> Part:
    uses = [each for each in wire.skill_uses if each.name == skill.name]
    if any(each.how == "prompt" for each in uses):
        return Part("skill", skill.name, "full", False, True, supplied=True)
    listing = skill_listing(skill, wire)
    # To ask in vain for a skill that the harness dropped is a guess, and the fault lies in the listing.
    selected = any(each.loaded or listing != "absent" for each in uses)
    failed = selected and all(each.loaded is False for each in uses)
    is_default = listing == wire.usual_listings.get("skill")
    return Part("skill", skill.name, listing, is_default, selected, load_failed=failed)


def _agent(agent: Skill, wire: Wire) -> Part:
    listing = skill_listing(agent, wire)
    is_default = listing == wire.usual_listings.get("skill")
    return Part("skill", agent.name, listing, is_default, use.was_delegated_to(agent, wire))


def _files(name: str, loadout: Loadout, wire: Wire) -> list[Part]:
    """They lie in the workspace until the agent looks, unless the harness reads one by itself."""
    texts = use.texts_of(loadout.files)
    if any(len(text) > 40 and text_listing(text, wire) == "full" for text in texts.values()):
        return [_supplied(name, "full")]
    skills = [_skill(skill, wire) for skill in use.skills_among(loadout.files)]
    listed = [part for part in skills if part.listing != "absent"]
    return [Part("files", name, "deferred", True, use.was_read(loadout.files, wire)), *listed]
