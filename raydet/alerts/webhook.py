"""Posting events to a webhook, in order, until it has taken each."""

import logging
import threading
from contextlib import suppress

import requests

from raydet.alerts.cameras import host_of
from raydet.alerts.events import Event, EventLog
from raydet.pages import data_url

log = logging.getLogger(__name__)

ANSWER_SECONDS = 15
LONGEST_PAUSE = 30  # seconds
IDLE_SECONDS = 0.25
NEVER_TAKEN = (400, 413, 415, 422)  # the fault is in this event, which must not hold back those after it


def deliver(events: EventLog, url: str, stop: threading.Event) -> None:
    """Until `stop` is set, and then as long as the webhook takes what is left."""
    failures = 0
    while (unsent := events.unsent()) or not stop.is_set():
        if not unsent:
            stop.wait(IDLE_SECONDS)
        elif not (cause := _post(url, unsent[1], events)):
            events.mark_sent(unsent[0])
            failures = 0
        elif stop.is_set():
            log.warning("The webhook at %s has not taken every event (%s).", host_of(url), cause)
            return
        else:
            if not failures:
                log.warning("The webhook at %s fails (%s). Events wait for it.", host_of(url), cause)
            stop.wait(min(2**failures, LONGEST_PAUSE))
            failures = min(failures + 1, 10)


def _post(url: str, event: Event, events: EventLog) -> str | None:
    """Returns why it should be tried again, if it should."""
    bodies = [event]
    with suppress(KeyError, OSError):
        picture = data_url((events.path.parent / event["picture"]).read_bytes())
        bodies.insert(0, event | {"image": picture})
    for body in bodies:
        try:
            response = requests.post(
                url,
                json=body,
                headers={"Idempotency-Key": event["id"]},
                timeout=ANSWER_SECONDS,
                allow_redirects=False,
            )
        except requests.RequestException as error:  # its message would hold the URL, which is often a secret
            return type(error).__name__
        if response.status_code not in NEVER_TAKEN:
            return None if response.status_code < 300 else f"status {response.status_code}"
    log.error(
        "The webhook at %s refuses event %s (status %d).", host_of(url), event["id"], response.status_code
    )
    return None
