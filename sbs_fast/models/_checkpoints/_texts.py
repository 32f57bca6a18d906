"""The texts that calibrate and check int8. They are model-written."""

# ruff: noqa: RUF001

# Of several kinds, since the scales that they calibrate must suit any use.
CALIBRATION_TEXTS = [
    "The harbour was quiet that morning, and only two boats had gone out.",
    "Question: Why does bread rise in the oven?\nAnswer:",
    "def median(values):\n    ordered = sorted(values)\n",
    "translate English to German: The committee will meet again on Friday, 14 March.",
    "summarize: Prices rose by 3.5% last year, while wages fell. Economists disagree on why.",
    "Dear Ms Okafor,\n\nThank you for your letter of last week.",
    "Am Abend saßen wir noch lange im Garten und sprachen über die Reise.",
    "Here are three ways to save water at home:\n1.",
    "El mercado abre los sábados por la mañana, y mi abuela siempre compra",
    "Depuis que la bibliothèque a rouvert, les élèves viennent y travailler après",
    "Ontem choveu tanto que a estrada para a aldeia ficou fechada, por isso",
    "Вчера вечером мы долго гуляли по городу и говорили о том, что",
    "我们学校旁边新开了一家书店，每天下午都有很多",
    "駅の前に小さなパン屋ができたので、毎朝そこで",
    "ذهبت إلى السوق في الصباح لشراء الخبز، ثم",
    "कल शाम हम नदी के किनारे गए और",
]
CHECK_TEXTS = [
    "When the storm had passed, the farmer walked down to the river and",
    "translate English to French: My sister has lived in this town for eleven years.",
    "What is the difference between a planet and a star?",
    "The report lists 12 causes of the delay. The first is that",
    "Quando siamo arrivati alla stazione, il treno era già partito e",
    "Моя сестра работает в больнице, и каждое утро она",
]
