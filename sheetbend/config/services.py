"""The services that a rule can block by name.

The domains are model-labelled: written down from what each service is known to use, and not checked against traffic.
A domain that unrelated products share is left out, so that blocking one service breaks no other.
"""

from typing import NamedTuple


class BlockableService(NamedTuple):
    title: str
    category: str
    domains: tuple[str, ...]
    """The service's domains. Blocking one also blocks its subdomains."""


_CATALOGUE = {
    "video": {
        "Disney+": "disneyplus.com disney-plus.net dssott.com",
        "Netflix": "netflix.com netflix.net nflxext.com nflximg.com nflximg.net nflxso.net nflxvideo.net",
        "Prime Video": "primevideo.com amazonvideo.com aiv-cdn.net aiv-delivery.net pv-cdn.net",
        "Twitch": "twitch.tv twitchcdn.net twitchsvc.net ttvnw.net jtvnw.net",
        "YouTube": "youtube.com youtu.be youtube-nocookie.com youtubekids.com googlevideo.com ytimg.com "
        "yt3.ggpht.com youtubei.googleapis.com youtube.googleapis.com",
    },
    "games": {
        "Epic Games": "epicgames.com epicgames.dev fortnite.com",
        "Minecraft": "minecraft.net minecraftservices.com minecraft-services.net mojang.com",
        "Nintendo": "nintendo.com nintendo.net",
        "PlayStation": "playstation.com playstation.net sonyentertainmentnetwork.com",
        "Riot Games": "riotgames.com riotcdn.net pvp.net leagueoflegends.com playvalorant.com",
        "Roblox": "roblox.com rbxcdn.com rbx.com",
        "Steam": "steampowered.com steamcommunity.com steamcontent.com steamserver.net steamstatic.com",
        "Xbox": "xbox.com xboxlive.com xboxservices.com",
    },
    "social": {
        "Facebook": "facebook.com fb.com fb.me fb.watch messenger.com",
        "Instagram": "instagram.com cdninstagram.com ig.me",
        "Pinterest": "pinterest.com pinimg.com pin.it",
        "Reddit": "reddit.com redd.it redditmedia.com redditstatic.com",
        "Snapchat": "snapchat.com sc-cdn.net sc-static.net snapkit.com",
        "TikTok": "tiktok.com tiktokv.com tiktokv.us tiktokv.eu tiktokcdn.com tiktokcdn-us.com tiktokcdn-eu.com "
        "musical.ly",
        "X": "x.com twitter.com twimg.com t.co",
    },
    "chat": {
        "Discord": "discord.com discord.gg discord.media discordapp.com discordapp.net",
        "WhatsApp": "whatsapp.com whatsapp.net wa.me",
    },
}


def service_key(title: str) -> str:
    """Returns the name by which rules refer to a service, such as `prime-video`."""
    return "-".join(title.lower().replace("+", " plus").split())


SERVICES = {
    service_key(title): BlockableService(title, category, tuple(domains.split()))
    for category, services in _CATALOGUE.items()
    for title, domains in services.items()
}
