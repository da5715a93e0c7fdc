/* Turning sends into frames: eagerly under credit, or by a rendezvous. */
#ifndef NUVEC_SEND_H
#define NUVEC_SEND_H

#include "endpoint.h"

/* Send a message whose header lacks only its kind and length, if that can be completed now.
 * Return whether it has been. If not, it needs a request and `send_start`. */
bool send_at_once(Peer *peer, FrameHeader *header, const Data *data);
/* The request may be done when this returns. */
void send_start(Request *send);
void send_cancel(Request *send);
void send_abandon(Request *send);
/* Handle a CTS, FIN, RETRACTED or REFUSED frame. */
void send_on_answer(Peer *peer, const FrameHeader *header);

/* Put a frame on the stream. Its body, which may be NULL, is copied if it has to wait. */
void emit(Peer *peer, const FrameHeader *header, const Data *body);
/* The same for a frame that is only a kind and the number of an RTS. */
void emit_short(Peer *peer, uint8_t kind, uint64_t number);
/* Write as much of the outbox as the link takes. Return whether it took any. */
bool flush_output(Peer *peer);
void drop_output(Peer *peer, bool finish_eager);

#endif
