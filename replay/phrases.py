"""The words by which the stall guard goes, a row for each language.

A reply's language is never detected: the rows are joined, so a pattern must be rare in the others.
"""

# ruff: noqa: E501, RUF001

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

type Meaning = Literal["promise", "speech", "handover", "ending", "change", "negation", "work"]


@dataclass(frozen=True, kw_only=True)
class Language:
    """Patterns for what a sentence does."""

    promise: str
    """The speaker is about to do something."""
    speech: str
    """That something needs no tool: to explain, to wait, to stop, or to do it another day."""
    handover: str
    """The user is asked for something, or offered it."""
    ending: str
    """The work is over, done or not."""
    change: str
    """The speaker has changed something."""
    negation: str
    work: str
    """In a user's request: files are to be changed."""


LANGUAGES = {
    "English": Language(
        promise=r"\b(?:let's|let us|let me|I'll|I will|I shall|we'll|we will|time to|now to)\b"
        r"|\b(?:I'm|I am|we're|we are)(?: now)? (?:going|about) to\b|\b(?:one|a) (?:moment|second)\b"
        r"|\bnext [\w ]{0,30} will\b|^(?:next(?: step| up| thing)?|step \d+|plan)(?: is|:) +\w",
        speech=r"\b(?:let's|let me|let us|'ll|will|should|must|have to|want to)(?: now| just| briefly)? "
        r"(?:explain|summari[sz]e|recap|clarify|break (?:\w+ )?down|walk you|present|note|admit|say"
        r"|mention|point out|remember|leave|stop|give up|be|stand by|call (?:it|th\w+)|consider|wrap"
        r"|not|never|avoid|want|need(?! to)|wait(?! for .*\b(?:then|and)\b))\b|\bwe'll (?:get|see|have)\b"
        r"|\b(?:in mind|in (?:the )?future|next time|going forward|from now on|later|follow-up)\b"
        r"|^(?:if|when|whenever)\b",
        handover=r"\b(?:please|let (?:me|us) know|feel free|tell me|say the word|happy to|glad to)\b"
        r"|(?<!see )(?<!check )\b(?:if|once|when|whenever|after|unless|until|as soon as|should) you\b"
        r"|\b(?:you|your|should I|shall I|may I|can I|want me)\b.*\?|\bneed (?:you|your|to know)\b"
        r"|\byour (?:go-ahead|approval|confirmation|answer|reply|decision|input|call|instructions)\b",
        ending=r"\b(?:done|complete[ds]?|finished|fixed|resolved|successfully|as expected|passe[sd]"
        r"|tests? (?:now )?pass|no (?:further|more|other|changes?)|now (?:works|prints|returns)"
        r"|(?:has|have) been|I(?:'ve| have) \w+ed|the answer is|already|all set|I recommend"
        r"|cannot|can't|won't|unable|sorry|giv(?:e|ing) up)\b",
        change=r"(?:^|\b(?:I|we)(?:'ve| have)?(?: \w+ly| now| also)? |\b(?:has|have) been (?:\w+ )?)"
        r"(?:fixed|updated|changed|modified|edited|added|implemented|patched|refactored|renamed"
        r"|removed|replaced|corrected|rewrote|rewritten|applied)\b|\b(?:is|are) (?:now )?fixed\b",
        negation=r"\b(?:not|no|never|nothing|already|if|would|once|nor)\b|n't\b",
        work=r"\b(?:fix|add|implement|create|update|change|refactor|rename|remove|solve|resolve|edit)\b",
    ),
    "Chinese": Language(
        promise=r"让我|讓我|我(?:们|們)?(?:现在|現在|马上|首先)?(?:先|来|來|将|將|会|會|要|去|需要|这就)"
        r"|接下[来來]|下一步|^(?:好的?[，,]?)?(?:现在|現在|首先|先|正在|马上|开始|下面)[，,]?我?(?:开始|再)?"
        r"(?:运行|執行|执行|查看|看|检查|檢查|修改|修复|读取|搜索|创建|添加|分析|测试|打开|更新)",
        speech=r"总结|總結|解释|解釋|说明一下|以后|等待",
        handover=r"请(?!求)|請(?!求)|如果[你您]|如需|如有|告诉我|告訴我|需要[你您]",
        ending=r"已经?|已經|完成了|完毕|通过了|全部通过|都通过|成功|无法|無法|抱歉",
        change=r"已(?:经)?(?:成功)?(?:修复|修復|修改|更新|添加|实现)|(?:修复|修改|更新|添加)了",
        negation=r"没有|沒有|未|无需|如果",
        work=r"修复|修復|修改|添加|实现|创建|重构",
    ),
    "Hindi": Language(
        promise=r"[ूुऊउ][ँं]ग[ाी]|(?:ता|ती|रहा|रही) हू[ँं]|ते हैं[।.]?$|आइए|चलिए|ेंगे",
        speech=r"समझा|सारांश|बाद में|इंतज़ार",
        handover=r"कृपया|बताइए|बताएं|बताएँ|(?:अगर|यदि) आप",
        ending=r"हो (?:गया|गई|गए)|(?:दिया|दी|लिया) (?:है|गया)|पास हो|नहीं (?:कर )?सक",
        change=r"(?:ठीक|अपडेट) कर (?:दिया|दी)|(?:बदल|जोड़) (?:दिया|दी)",
        negation=r"नहीं|अगर",
        work=r"ठीक कर|जोड़|बदल",
    ),
    "Spanish": Language(
        promise=r"\b(?:voy a|vamos a|déjame|permíteme|procedo a|necesito \w+[aei]r|\w{3,}[aei]ré|haré"
        r"|veamos|(?:ahora|primero) (?:reviso|ejecuto|leo|busco|corrijo|abro))\b",
        speech=r"\b(?:explicar|resumir|esperar|dejar|más adelante)",
        handover=r"\b(?:por favor|avísame|dime|si (?:quieres|necesitas|deseas|lo desea))\b|¿",
        ending=r"\b(?:he \w+[ai]do|listo|pasan|completad[oa]|terminad[oa]|corregid[oa]|no puedo)\b",
        change=r"\b(?:he (?:corregido|arreglado|actualizado|añadido|modificado)|corregí|arreglé)\b",
        negation=r"\b(?:no|nada)\b",
        work=r"\b(?:corrige|arregla|añade|agrega|implementa)\b",
    ),
    "French": Language(
        promise=r"\b(?:je vais|nous allons|on va|laissez?-moi|commençons|voyons|regardons|vérifions"
        r"|je dois|je (?:commence|lance|vérifie|regarde|corrige)|je \w{3,}rai)\b",
        speech=r"\b(?:expliquer|résumer|attendre|m'arrêter|plus tard)\b",
        handover=r"\b(?:veuillez|n'hésite[sz]?|dites?-moi|dis-moi|si (?:vous|tu)|s'il (?:vous|te))\b",
        ending=r"\b(?:j'ai \w+é|terminée?|corrigée?|passent|réussi\w*|c'est fait|je ne peux)\b",
        change=r"\b(?:j'ai|a été|est) (?:corrigé|modifié|ajouté|mis à jour)",
        negation=r"\b(?:pas|rien|aucune?|déjà)\b",
        work=r"\b(?:corrige[rz]?|ajoute[rz]?|implémente[rz]?|modifie[rz]?)\b",
    ),
    "Arabic": Language(
        promise=r"\b[وف]?(?:سأ\w{2,}|سوف|سنقوم|سنبدأ|دعني|دعنا|دعونا|لنبدأ|أحتاج إلى)",
        speech=r"سأشرح|سألخص|سأنتظر|لاحق",
        handover=r"يرجى|من فضلك|أخبرني|إذا (?:كنت|أردت|احتجت)",
        ending=r"\b(?:تم|تمت|اكتمل\w*|نجح\w*|بنجاح|انتهيت|لا أستطيع|لا يمكنني)\b",
        change=r"(?:تم|قمت ب) ?(?:إصلاح|تعديل|تحديث|إضافة)|أصلحت",
        negation=r"\b(?:لم|لا)\b",
        work=r"\b(?:أصلح|أضف|عدل)\b",
    ),
    "Bengali": Language(
        promise=r"(?:কর|দেখ|চালা|পড়|খুল|খুঁজ)(?:বো?|ছি|চ্ছি)(?=[\s।.:]|$)|চলুন|দেখা যাক|যাচ্ছি",
        speech=r"ব্যাখ্যা|অপেক্ষা",
        handover=r"(?:দয়া|অনুগ্রহ) করে|জানান|জানাবেন|আপনি চাইলে",
        ending=r"হয়েছে|করেছি|সম্পন্ন|পারছি না",
        change=r"(?:ঠিক|আপডেট|যোগ|পরিবর্তন) (?:করেছি|করা হয়েছে)",
        negation=r"করিনি|হয়নি",
        work=r"ঠিক কর|যোগ কর",
    ),
    "Portuguese": Language(
        promise=r"\b(?:(?:vou|vamos|irei|preciso)(?: agora| primeiro)? \w+[aei]r|deix[ae](?:-me| eu)"
        r"|\w{3,}[aei]rei)\b",
        speech=r"\b(?:explicar|resumir|aguardar|mais tarde)\b",
        handover=r"\b(?:por favor|me avise|me diga|se (?:você|quiser|precisar))\b",
        ending=r"\b(?:pronto|concluíd[oa]|corrigi(?:d[oa])?|passa(?:m|ram)|não (?:consigo|posso))\b",
        change=r"\b(?:corrigi|atualizei|adicionei|alterei|foi corrigid[oa])\b",
        negation=r"\b(?:não|nenhuma?)\b",
        work=r"\b(?:corrija|adicione|implemente|conserte)\b",
    ),
    "Russian": Language(
        promise=r"\b(?:давай(?:те)?|мне нужно|собираюсь|буду|(?:посмотр|провер|исправ|добав|изуч|обнов"
        r"|измен)(?:л?ю|у|им)|запу(?:щу|стим|скаю)|начн[уё]м?|откро[юе]м?|найд[уё]м?|прочитаю|создам"
        r"|напишу|выполню|проверяю|приступаю|попробую|сделаю)\b",
        speech=r"\b(?:объясн|подожд|ждать|позже|итог)",
        handover=r"\b(?:пожалуйста|дайте знать|сообщите|скажите|если (?:вы|вам|нужно|хотите))\b",
        ending=r"\b(?:готово|исправ(?:лен|ил)\w*|заверш[её]н\w*|проходят|прошли|успешно|не могу)\b",
        change=r"\b(?:(?:исправ|обнов|добав|измен)ила?|исправлен[аоы]?)\b",
        negation=r"\b(?:не|уже)\b",
        work=r"\b(?:исправь|добавь|реализуй|почини)",
    ),
    "Indonesian": Language(
        promise=r"\b(?:(?:saya|aku|kita) (?:akan|perlu|cek|periksa)|mari|izinkan saya|biar saya)\b",
        speech=r"\b(?:jelaskan|menjelaskan|menunggu|nanti)\b",
        handover=r"\b(?:silakan|mohon|tolong|beri tahu|jika (?:anda|kamu))\b",
        ending=r"\b(?:sudah|telah|selesai|berhasil|lulus|tidak (?:bisa|dapat))\b",
        change=r"\b(?:sudah|telah) (?:memperbaiki|diperbaiki|mengubah|menambahkan)\b",
        negation=r"\b(?:tidak|belum)\b",
        work=r"\b(?:perbaiki|tambahkan)\b",
    ),
    "German": Language(
        promise=r"\b(?:ich (?:werde|muss)|werde ich|muss ich|wir werden|lass(?:en Sie)? (?:mich|uns)"
        r"|schauen wir|ich (?:schaue|sehe mir|prüfe|überprüfe|starte|führe|lese|öffne|beginne|suche)"
        r"|(?:schaue|prüfe|überprüfe|starte|führe|lese|öffne|suche|behebe|ändere) ich)\b",
        speech=r"\b(?:erklären|zusammenfassen|warten|später|aufgeben)\b",
        handover=r"\b(?:bitte|Bescheid|wissen,|(?:wenn|falls|sobald) (?:du|Sie))\b",
        ending=r"\b(?:fertig|erledigt|behoben|abgeschlossen|erfolgreich|bestanden|ich habe|leider)\b",
        change=r"\b(?:behoben|korrigiert|geändert|aktualisiert|hinzugefügt)\b",
        negation=r"\b(?:nichts?|keine?n?|bereits|werden)\b",
        work=r"\b(?:behebe|repariere|füge|implementiere|ändere)\b",
    ),
    "Japanese": Language(
        promise=r"ましょう|てみます|ていきます|(?:確認|実行|修正|調査|検索|作成|追加|更新|開始)(?:いた)?します"
        r"|(?:見|調べ|読み|読み込み|開き|探し|始め|直し)ます",
        speech=r"説明|まとめ|お待ち|後で",
        handover=r"ください|お知らせ|でしょうか|ますか|必要(?:であれば|なら)|お願い",
        ending=r"ました|完了|できません",
        change=r"(?:修正|更新|追加|変更|実装)しました",
        negation=r"ません|すでに",
        work=r"修正して|直して|追加して|実装して",
    ),
    "Korean": Language(
        promise=r"(?<!알)겠습니다|(?<!알)겠어요|[할볼]게요|봅시다|예정입니다",
        speech=r"설명|요약|기다리|나중에|모르겠",
        handover=r"주세요|주십시오|주시면|필요하시면|원하시면",
        ending=r"[했었았됐]습니다|완료|수 없습니다",
        change=r"(?:수정|추가|변경|구현|업데이트)(?:했|하였|되었)",
        negation=r"않|이미",
        work=r"수정해|고쳐|추가해|구현해",
    ),
    "Italian": Language(
        promise=r"\b(?:\w{3,}[ei]rò|farò|fammi|lasciami|vediamo|iniziamo|procedo|devo \w+re"
        r"|(?:ora|adesso) (?:eseguo|controllo|leggo|apro|correggo|cerco|verifico))\b",
        speech=r"\b(?:spieg|riassum|aspett|più tardi)",
        handover=r"\b(?:per favore|fammi sapere|dimmi|se (?:vuoi|hai bisogno))\b",
        ending=r"\b(?:ho \w+to|fatto|completat[oa]|risolto|passano|non posso)\b",
        change=r"\bho (?:corretto|modificato|aggiornato|aggiunto)\b",
        negation=r"\b(?:non|già)\b",
        work=r"\b(?:correggi|aggiungi)\b",
    ),
}


def says(meaning: Meaning, sentence: str) -> bool:
    """Tells whether the sentence has this meaning in any of the languages."""
    return _pattern(meaning).search(sentence) is not None


@cache
def _pattern(meaning: Meaning) -> re.Pattern[str]:
    return re.compile("|".join(getattr(row, meaning) for row in LANGUAGES.values()), re.IGNORECASE)
