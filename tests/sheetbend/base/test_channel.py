"""The protocol between the program and its child processes."""

import asyncio
import os
import socket
from contextlib import asynccontextmanager

import pytest

from boundary.tasks import Tasks
from sheetbend.base.channel import Channel, ChannelClosedError
from sheetbend.base.child import child_process
from sheetbend.base.errors import ConfigError, UserError
from tests.support import jobs


@asynccontextmanager
async def joined(target):
    """A channel whose other end serves `target` on this loop."""
    tasks, (ours, theirs) = Tasks(), socket.socketpair()
    near, far = await Channel.over(ours.dup()), await Channel.over(theirs)
    tasks.spawn(near.serve(None, tasks.spawn), "near")
    tasks.spawn(far.serve(target, tasks.spawn), "far")
    with ours:
        yield near
        ours.shutdown(socket.SHUT_RDWR)
    await tasks.finished()


async def test_a_notification_is_carried_out_before_a_later_call():
    async with joined([]) as channel:
        channel.notify(list.append, "first")
        assert await channel.call(list.copy) == ["first"]


async def test_a_slow_call_holds_up_no_other():
    async with joined(asyncio.Queue()) as channel:
        taken = channel.call(asyncio.Queue.get)
        await channel.call(asyncio.Queue.put, "item")
        assert await taken == "item"


async def test_a_users_error_reaches_the_caller_as_it_was_raised():
    async with joined(None) as channel:
        with pytest.raises(ConfigError, match=r"^no such key$"):
            await channel.call(jobs.refuse, "no such key")


async def test_another_error_is_logged_and_leaves_no_caller_waiting(caplog):
    async with joined([]) as channel:
        with pytest.raises(UserError, match="internal error"):
            await channel.call(list.pop)
    assert "pop from empty list" in caplog.text


async def test_a_child_can_call_its_parent():
    async with child_process(target=20) as channel:
        assert await channel.call(jobs.add_to_the_parents, 3) == 23


async def test_the_end_of_a_child_fails_its_call_and_all_later_ones():
    async with child_process() as channel:
        for _ in range(2):
            with pytest.raises(ChannelClosedError):
                await channel.call(jobs.die)


async def test_leaving_the_block_unwinds_the_job_and_ends_the_child(tmp_path):
    began = asyncio.Queue()
    async with child_process(began) as channel:
        job = channel.call(jobs.wait_for_ever, tmp_path / "cleaned up")
        pid = await began.get()
    assert isinstance(job.exception(), ChannelClosedError) and (tmp_path / "cleaned up").exists()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_child_that_has_replied_ends_in_silence_even_inside_a_finalizer(capfd):
    async with child_process() as channel:
        assert await channel.call(jobs.leave_a_slow_finalizer) == 0
    assert capfd.readouterr().err == ""


async def test_the_reset_of_a_channel_is_not_left_for_the_collector_to_log():
    ours, theirs = socket.socketpair()
    channel = await Channel.over(ours)
    channel.notify(list.clear)
    theirs.close()  # with input unread, which resets the connection
    await channel.serve(None, Tasks().spawn)
    closed = channel._writer._protocol._closed  # whether the collector logs it depends on the order of its objects
    assert closed.done() and not closed._log_traceback
