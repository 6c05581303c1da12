/* Wrong operator: the writer of a packet leaves out its last byte, and the reader exits with 3. */
#include <stdio.h>
#include <string.h>

struct packet { unsigned length, checksum; unsigned char body[64]; };

__attribute__((noinline)) static unsigned checksum(const unsigned char *bytes, unsigned length)
{
    unsigned sum = 1;
    for (unsigned i = 0; i < length; i++)
        sum = sum * 33 + bytes[i];
    return sum;
}

__attribute__((noinline)) static void seal(struct packet *packet, const char *text)
{
    packet->length = strlen(text);
    memcpy(packet->body, text, packet->length);
    packet->checksum = checksum(packet->body, packet->length - 1); /* FAULT */
}

__attribute__((noinline)) static int receive(const struct packet *packet)
{
    if (checksum(packet->body, packet->length) != packet->checksum) {
        fprintf(stderr, "the packet is corrupt\n");
        return 3;
    }
    return 0;
}

int main(void)
{
    struct packet packet;
    seal(&packet, "a short message");
    return receive(&packet);
}
