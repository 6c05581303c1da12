/* Interfaces, routes, multicast and firewalls, in a network namespace of the program's own.
 * Without the privilege to make one, it does nothing. */
#include "calls.h"
#include <net/if.h>
#include <net/if_arp.h>
#include <net/route.h>
#include <netinet/in.h>

#include <linux/ethtool.h>
#include <linux/filter.h>
#include <linux/if_tun.h>
#include <linux/netfilter_ipv4/ip_tables.h>
#include <linux/sockios.h>

#define TAP(...) WITH(struct ifreq, .ifr_name = "tap", __VA_ARGS__)

static int inet;

/* In the range that is set aside for documentation. */
static struct sockaddr host(int number)
{
    return (struct sockaddr){AF_INET, {0, 0, (char)192, 0, 2, number}};
}

static void tunnel(int tap)
{
    QUERY(tap, TUNGETFEATURES, TUNGETIFF, TUNGETFILTER, TUNGETDEVNETNS);
    keep_setting(tap, TUNGETSNDBUF, TUNSETSNDBUF);
    keep_setting(tap, TUNGETVNETHDRSZ, TUNSETVNETHDRSZ);
    keep_setting(tap, TUNGETVNETLE, TUNSETVNETLE);
    unsigned long with_zero[] = {TUNSETPERSIST, TUNSETOWNER, TUNSETGROUP, TUNSETOFFLOAD,
                                 TUNSETNOCSUM};
    for (int i = 0; i < COUNT(with_zero); i++)
        MAY(ioctl, tap, with_zero[i], 0);
    MAY(ioctl, tap, TUNSETLINK, ARPHRD_ETHER);
    MAY(ioctl, tap, TUNSETCARRIER, INT(1));
    MAY(ioctl, tap, TUNSETTXFILTER, INT(0));
    struct sock_filter drop = BPF_STMT(BPF_RET, 0);
    MAY(ioctl, tap, TUNATTACHFILTER, WITH(struct sock_fprog, 1, &drop));
    MAY(ioctl, tap, TUNDETACHFILTER);
    MAY(ioctl, tap, TUNSETQUEUE, TAP(.ifr_flags = IFF_DETACH_QUEUE));
    MAY(ioctl, tap, TUNSETQUEUE, TAP(.ifr_flags = IFF_ATTACH_QUEUE));
}

/* Only the name is given, so that the rest is marked. */
static void *named(void)
{
    return strcpy(OUT, "tap");
}

static void addresses(void)
{
    MUST(ioctl, inet, SIOCSIFNAME, WITH(struct ifreq, .ifr_name = "new", .ifr_newname = "tap"));
    MUST(ioctl, inet, SIOCSIFADDR, TAP(.ifr_addr = host(1)));
    unsigned long settings[][2] = {
        {SIOCGIFFLAGS, SIOCSIFFLAGS}, {SIOCGIFADDR, SIOCSIFADDR}, {SIOCGIFDSTADDR, SIOCSIFDSTADDR},
        {SIOCGIFBRDADDR, SIOCSIFBRDADDR}, {SIOCGIFNETMASK, SIOCSIFNETMASK},
        {SIOCGIFMETRIC, SIOCSIFMETRIC}, {SIOCGIFMTU, SIOCSIFMTU}, {SIOCGIFHWADDR, SIOCSIFHWADDR},
        {SIOCGIFHWADDR, SIOCSIFHWBROADCAST}, {SIOCGIFTXQLEN, SIOCSIFTXQLEN},
        {SIOCGIFMAP, SIOCSIFMAP}, {SIOCGIFINDEX, SIOCGIFNAME},
    };
    for (int i = 0; i < COUNT(settings); i++) {
        void *request = named();
        MUST(ioctl, inet, settings[i][0], request);
        MAY(ioctl, inet, settings[i][1], request);
    }
    MUST(ioctl, inet, SIOCSIFFLAGS, TAP(.ifr_flags = IFF_UP | IFF_MULTICAST));
    MUST(ioctl, inet, SIOCGIFCONF, WITH(struct ifconf, 0));
    MUST(ioctl, inet, SIOCGIFCONF, WITH(struct ifconf, 1000, .ifc_buf = OUT));
    MAY(ioctl, inet, SIOCADDMULTI, TAP(.ifr_hwaddr = {AF_UNSPEC, {1}}));
    MAY(ioctl, inet, SIOCDELMULTI, TAP(.ifr_hwaddr = {AF_UNSPEC, {1}}));
    struct rtentry route = {.rt_dst = host(9), .rt_flags = RTF_UP | RTF_HOST, .rt_dev = "tap"};
    MAY(ioctl, inet, SIOCADDRT, &route);
    MAY(ioctl, inet, SIOCDELRT, &route);
    MAY(ioctl, inet, SIOCSARP,
        WITH(struct arpreq, host(9), {ARPHRD_ETHER, {2}}, ATF_COM, {}, "tap"));
    MAY(ioctl, inet, SIOCGARP, WITH(struct arpreq, host(9), .arp_dev = "tap"));
    MAY(ioctl, inet, SIOCDARP, WITH(struct arpreq, host(9), .arp_dev = "tap"));
}

static void driver(void)
{
    long commands[] = {ETHTOOL_GSET, ETHTOOL_GDRVINFO, ETHTOOL_GLINK, ETHTOOL_GET_TS_INFO,
                       ETHTOOL_GFEATURES | 2L << 32, ETHTOOL_GPERMADDR | 32L << 32};
    for (int i = 0; i < COUNT(commands); i++)
        MUST(ioctl, inet, SIOCETHTOOL, TAP(.ifr_data = (char *)LONGS(commands[i])));
    /* Nothing in the request says how many names will come. */
    struct ethtool_gstrings *names =
        WITH(struct ethtool_gstrings, ETHTOOL_GSTRINGS, ETH_SS_FEATURES);
    MUST(ioctl, inet, SIOCETHTOOL, TAP(.ifr_data = (char *)names));
    CHECK(names->len > 30 && strcmp((char *)names->data, "tx-scatter-gather") == 0);
}

/* The kernel trusts the number of sources over the length. */
static void multicast(int index)
{
    struct in_addr group = {htonl(0xe8000001)};
    struct in_addr own = {htonl(0xc0000201)}, source = {htonl(0xc0000209)};
    MAY(setsockopt, inet, SOL_IP, IP_ADD_SOURCE_MEMBERSHIP,
        WITH(struct ip_mreq_source, group, own, source), sizeof(struct ip_mreq_source));
    MAY(getsockopt, inet, SOL_IP, IP_MSFILTER, WITH(struct ip_msfilter, group, own, 0, 4), INT(16));
    struct group_filter filter = {index, .gf_numsrc = 4};
    *(struct sockaddr_in *)&filter.gf_group = (struct sockaddr_in){AF_INET, 0, group};
    MAY(getsockopt, inet, SOL_IP, MCAST_MSFILTER, memcpy(OUT, &filter, 144), INT(144));

    int six = MAY(socket, AF_INET6, SOCK_DGRAM);
    struct group_source_req join = {index};
    *(struct sockaddr_in6 *)&join.gsr_group =
        (struct sockaddr_in6){AF_INET6, .sin6_addr = {{{0xff, 0x35, 1}}}};
    *(struct sockaddr_in6 *)&join.gsr_source =
        (struct sockaddr_in6){AF_INET6, .sin6_addr = {{{0xfd}}}};
    MAY(setsockopt, six, SOL_IPV6, MCAST_JOIN_SOURCE_GROUP, &join, sizeof join);
    filter.gf_group = join.gsr_group;
    MAY(getsockopt, six, SOL_IPV6, MCAST_MSFILTER, memcpy(OUT, &filter, 144), INT(144));
    MAY(ioctl, six, SIOCSIFADDR, LONGS(0xfd, 1L << 56, (long)index << 32 | 64));
    MAY(ioctl, six, SIOCDIFADDR, LONGS(0xfd, 1L << 56, (long)index << 32 | 64));
}

/* Replaces a table with itself, which hands back its counters. IPv6 has the same structures. */
static void firewall(int family, int level)
{
    int raw = MAY(socket, family, SOCK_RAW, IPPROTO_RAW);
    struct ipt_getinfo info = {"filter"};
    if (MAY(getsockopt, raw, level, IPT_SO_GET_INFO, &info, INT(sizeof info)) != 0)
        return;
    struct ipt_get_entries *old = WITH(struct ipt_get_entries, "filter", info.size);
    MUST(getsockopt, raw, level, IPT_SO_GET_ENTRIES, old, INT(sizeof *old + info.size));
    struct ipt_replace *new = WITH(struct ipt_replace, "filter", info.valid_hooks, info.num_entries,
                                   info.size, .num_counters = info.num_entries, .counters = OUT);
    memcpy(new->hook_entry, info.hook_entry, sizeof info.hook_entry);
    memcpy(new->underflow, info.underflow, sizeof info.underflow);
    memcpy(new->entries, old->entrytable, info.size);
    MUST(setsockopt, raw, level, IPT_SO_SET_REPLACE, new, sizeof *new + info.size);
}

static void bridge(int index)
{
    if (MAY(ioctl, inet, SIOCBRADDBR, "bridge") != 0)
        return;
    MAY(ioctl, inet, SIOCBRADDIF, WITH(struct ifreq, .ifr_name = "bridge", .ifr_ifindex = index));
    MAY(ioctl, inet, SIOCBRDELIF, WITH(struct ifreq, .ifr_name = "bridge", .ifr_ifindex = index));
    MUST(ioctl, inet, SIOCBRDELBR, "bridge");
}

static void exercise(void)
{
    enum { INDEX = 77 };
    if (MAY(unshare, CLONE_NEWNET) != 0)
        return;
    inet = MUST(socket, AF_INET, SOCK_DGRAM);
    firewall(AF_INET, SOL_IP);
    firewall(AF_INET6, SOL_IPV6);
    int tap = MAY(open, "/dev/net/tun", O_RDWR);
    struct ifreq request = {.ifr_name = "new", .ifr_flags = IFF_TAP | IFF_MULTI_QUEUE};
    if (MAY(ioctl, tap, TUNSETIFINDEX, INT(INDEX)) != 0 ||
        MAY(ioctl, tap, TUNSETIFF, &request) != 0)
        return;
    tunnel(tap);
    addresses();
    driver();
    multicast(INDEX);
    bridge(INDEX);
}
