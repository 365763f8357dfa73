// Which nested team each of a task's turns belongs to.
//
// Events name an agent but not its team, and every nested team has a `leader`. Their order tells: a turn follows from
// the turn that has just ended, the delegation that it made, or the approval that has just been decided.

export class Places {
  /** Each is the names of the nested teams, outermost first. */
  #here = [];
  #ofTurn = new Map();
  #ofApproval = new Map();
  #delegated = [];
  #speaker = null;

  of(event) {
    return this.#ofTurn.get(event.turn) ?? this.#ofApproval.get(event.approval_id) ?? [];
  }

  take(event) {
    switch (event.type) {
      case "turn_started":
        this.#ofTurn.set(event.turn, this.#placeOf(event.agent_name));
        break;
      case "turn_finished":
        [this.#here, this.#speaker] = [this.of(event), event.agent_name];
        break;
      case "delegation":
        this.#delegated.push({ place: this.#here, member: event.to_agent });
        break;
      case "member_response":
        // An answer under another name than the speaker's is that of the speaker's team, going up to its leader.
        if (event.agent_name !== this.#speaker && event.agent_name === this.#here.at(-1))
          this.#here = this.#here.slice(0, -1);
        this.#delegated = this.#delegated.filter(({ member }) => member !== event.agent_name);
        break;
      case "approval_requested":
        this.#ofApproval.set(event.approval_id, this.#here);
        break;
      case "approval_decided":
        this.#here = this.of(event);
        break;
    }
  }

  #placeOf(agent) {
    if (!this.#delegated.length) return this.#here;
    const index = this.#delegated.findIndex(({ member }) => member === agent);
    const [{ place, member }] = this.#delegated.splice(Math.max(index, 0), 1);
    return index < 0 ? [...place, member] : place;
  }
}
