"""Sessions that wait for room. Their users take turns, and each user's sessions go in the order that they came."""

from collections import OrderedDict


class Line:
    def __init__(self) -> None:
        self._users = OrderedDict[str, OrderedDict[str, None]]()
        """In the order of their turns, each with the keys of its sessions."""
        self._user_of: dict[str, str] = {}
        self._served_last: str | None = None

    def __len__(self) -> int:
        return len(self._user_of)

    def add(self, key: str, user: str) -> None:
        if key not in self._user_of:
            self._user_of[key] = user
            self._users.setdefault(user, OrderedDict())[key] = None

    def next(self) -> str:
        """Returns the session whose turn it is."""
        user = next((user for user in self._users if user != self._served_last), next(iter(self._users)))
        return next(iter(self._users[user]))

    def serve(self, key: str) -> None:
        """Removes the session, and counts that as its user's turn."""
        # The last user goes to the back only now, so that one who has come meanwhile is ahead.
        if self._served_last is not None and self._served_last in self._users:
            self._users.move_to_end(self._served_last)
        self._served_last = self._user_of[key]
        self.remove(key)

    def remove(self, key: str) -> None:
        user = self._user_of.pop(key)
        del self._users[user][key]
        if not self._users[user]:
            del self._users[user]
