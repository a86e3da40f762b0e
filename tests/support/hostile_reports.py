"""Reports with chosen text in them, and text that is hard to keep as text."""

from hypothesis import strategies as st

from tests.support.trial_results import arm, report_of, shown

PIECES = [
    *"@#:|\\`*_~$&<>[]()!-+=.;,'\" \n\r\t\0\x1b\x7f\x85\u202e\ufffe\uffff\ud800a7导🎉＝",
    *("@octocat", "@acme/team", "#12", "GH-12", "a@example.com", "https://example.com", "www.example.com"),
    *(":tada:", "<img src=x>", "<!--", "]]>", "&amp;", "&#64;x", "[a](b)", "```", "[[ATTACHMENT|/x]]", "1. "),
]
AWKWARD = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).filter(str.strip)
HELPS, HURTS, ALIKE = ("FFFFFFFF", "PPPPPPPP"), ("PPPPPPPP", "FFFFFFFF"), ("PF", "FP")


def named(text):
    """The text is a target, profile, scenario, error, warning, reason for stopping, and the run's name."""
    results = arm("baseline", {"plain": "PFE"}, detail="detail")
    results += arm("skill", {"plain": "PPP"}, extensions=[shown()])
    report = report_of(results)
    (comparison,), (missing,) = report.comparisons, report.not_counted
    comparison.target = comparison.profile = comparison.scenarios[0].scenario = text
    comparison.summary, comparison.reasons, comparison.next_step = text, [text], text
    missing.sample_detail = report.name = report.stopped = text
    report.warnings = [text]
    return report


def across(*targets, scenarios=3, **options):
    """A comparison for each pair of a baseline's trials and a profile's."""
    results = [
        result
        for number, pair in enumerate(targets)
        for profile, letters in zip(("baseline", "skill"), pair, strict=True)
        for result in arm(profile, [letters] * scenarios, target=f"t{number}")
    ]
    return report_of(results, **options)
