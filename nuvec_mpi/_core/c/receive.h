/* From the arrival of a message to the end of its receive. */
#ifndef NUVEC_RECEIVE_H
#define NUVEC_RECEIVE_H

#include "endpoint.h"

/* After each of these four, the request may be done. */
void receive_start(Request *receive);
void probe_start(Request *probe);
/* Give a probe the message that `match_find` has returned for it. */
void probe_show(Request *probe, Envelope *envelope);
/* Receive the message that a probe has claimed, and which it no longer owns. */
void receive_claimed(Request *receive, Envelope *envelope);
void receive_abandon(Request *receive);
void receive_from_self(Request *send, const FrameHeader *header);

/* Handle an EAGER frame whose whole body is at `bytes`. Return false if no receive is posted. */
bool receive_whole(Peer *peer, const FrameHeader *header, const char *bytes);
/* Return the body of a peer's next frame if that is the message which a receive with this context
 * and tag would get, and all of it is here. It stays there until `receive_in_link_done`. No
 * receive from any source may be posted on the context. */
const char *receive_in_link(Peer *peer, uint64_t context_id, int64_t tag, FrameHeader *header);
void receive_in_link_done(Peer *peer, const FrameHeader *header);
/* Return the envelope that the body of an EAGER frame is to go into. NULL means no memory. */
Envelope *receive_begin_eager(Peer *peer, const FrameHeader *header);
/* Return that for a DATA frame, or NULL if nobody has asked for it. */
Envelope *receive_begin_data(Peer *peer, const FrameHeader *header);
/* Return false if the frame is malformed. */
bool receive_on_rts(Peer *peer, const FrameHeader *header, const Data *body);
void receive_on_retract(Peer *peer, uint64_t number);
/* Give up on the payloads that were on their way from a peer. */
void receive_on_detach(Peer *peer);

/* Note that the whole payload has arrived. This may free the envelope. */
void envelope_complete(Envelope *envelope);
/* Drop a message that has no receive. It is freed now, or when its payload has arrived. */
void envelope_drop(Envelope *envelope);
/* Ask for the payload of a STARVED message that has no receive. Return false without memory. */
bool envelope_fetch(Envelope *envelope);

#endif
