"""Put an attempt before the suite's judge."""

import asyncio
from collections.abc import Mapping

from windtunnel_analysis.from_run.trial_set import PairJob
from windtunnel_core.errors import AttemptError
from windtunnel_core.grading import Blinding, Evidence, Graders, JudgeInput, ungraded
from windtunnel_core.outcomes import HANDLING
from windtunnel_core.plan import Plan
from windtunnel_core.records import Grade, Preference, Record
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.target import Judge
from windtunnel_graders.conduct import conduct
from windtunnel_graders.grade import grade
from windtunnel_graders.judges.blinded_view import giveaways
from windtunnel_graders.judges.judge import judge, prefer
from windtunnel_graders.unfinished import grade_unfinished, with_unfinished_note
from windtunnel_runner.gateway.pipeline import SessionAccess
from windtunnel_runner.gateway.session import Gateway, Session
from windtunnel_runner.trial.context import InputCache


class JudgeRunner:
    """Its calls go through the gateway, and so share the run's retries and rate limits."""

    def __init__(self, supplies: InputCache, gateway: Gateway) -> None:
        self._supplies, self._gateway = supplies, gateway
        self._plan: Plan = supplies.plan
        self._blinding: Blinding | None = None
        self.graders = Graders(grade, self.review, conduct, grade_unfinished)

    async def stored(self, record: Record, criteria: Mapping[str, Criterion]) -> dict[str, Grade]:
        try:
            material = await self.material(record)
        except AttemptError as error:
            return ungraded(criteria, error.detail)
        if not HANDLING[record.cause].grade:
            has_files = record.kept == "workspace"
            criteria = {
                key: with_unfinished_note(item, has_files=has_files) for key, item in criteria.items()
            }
        return await self.judge(criteria, material)

    async def review(self, criteria: Mapping[str, Criterion], evidence: Evidence) -> dict[str, Grade]:
        """Checks and judges together, for an agent that is waiting to hear whether it passed."""
        judged = {key: item for key, item in criteria.items() if item.graded_by == "judge"}
        grades = await grade(
            {key: item for key, item in criteria.items() if item.graded_by == "check"}, evidence
        )
        if judged:
            parts = evidence.before, evidence.after, evidence.trajectory, evidence.services
            grades |= await self.judge(
                judged, JudgeInput(evidence.scenario.prompt, *parts, await self.blinding())
            )
        return grades

    async def judge(self, criteria: Mapping[str, Criterion], material: JudgeInput) -> dict[str, Grade]:
        grades, signs = {}, giveaways(material)
        for key, criterion in criteria.items():
            session = await self._session()
            try:
                grades[key] = await judge(criterion, material, self._config, session)
                grades[key].giveaways = signs
            finally:
                await session.close()
        return grades

    async def compare(self, job: PairJob, baseline: Record, profile: Record) -> Preference:
        materials = await self.material(baseline), await self.material(profile)
        session = await self._session()
        try:
            samples, explanation = await prefer(
                job.comparison.question, *materials, self._config, session, job.key
            )
        finally:
            await session.close()
        return Preference(
            question=job.comparison.id,
            baseline=job.baseline,
            profile=job.profile,
            samples=samples,
            explanation=explanation,
            spend=session.spend,
        )

    async def material(self, record: Record) -> JudgeInput:
        """From the store alone."""
        work = await asyncio.to_thread(self._supplies.store.work_of, record)
        before = await self._supplies.input(record.workspace)
        prompt = self._plan.scenarios[record.trial.scenario].prompt
        after = work.changes.applied_to(before)
        return JudgeInput(prompt, before, after, work.trajectory, work.services, await self.blinding())

    async def blinding(self) -> Blinding:
        if self._blinding is None:
            self._blinding = Blinding.of(self._plan.suite.arms, await self._supplies.loadouts())
        return self._blinding

    @property
    def _config(self) -> Judge:
        if self._plan.suite.judge is None:
            raise ValueError("a suite with a judged criterion and no judge was accepted")
        return self._plan.suite.judge

    async def _session(self) -> Session:
        script = await self._supplies.script(self._config)
        return self._gateway.session(SessionAccess(self._config, script=script))
