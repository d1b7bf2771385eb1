"""Bugs to plant in `system_files` and in skills."""

from itertools import count

from tarry.actors.agent.system_prompt import SystemPrompt
from tarry.remembering import skill_folders
from tarry.remembering.skills import Skills as SkillList
from tarry.remembering.watching import Watched
from tests.simulator.features.desk.prompts import Prompts
from tests.simulator.features.desk.skills import Skills
from tests.simulator.planted import caught_by


@caught_by("system-file", Prompts)
def read_the_files_only_at_the_start(patch):
    patch(Watched, "_take_settled", lambda *arguments: None)


@caught_by("prefix", Prompts)
def put_a_counter_into_the_prompt(patch):
    text, numbers = SystemPrompt.text.fget, count()
    patch(SystemPrompt, "text", property(lambda self: f"{text(self)} {next(numbers)}"))


@caught_by("skill", Skills)
def follow_any_path_from_a_skill(patch):
    patch(skill_folders, "_inside", lambda folder, path: folder / path)


@caught_by("skill", Skills)
def look_for_new_skills_once_a_minute(patch):
    patch(SkillList, "look_seconds", 60)
