const list = (words: string) => words.split(/,\s+/);

/** What people call each kind of place. The card and the offline rules share them, so what is routed is understood. */
export const placeWords = {
  food: list(`restaurant, eatery, to eat, dine, food, cuisine, bistro, diner, steakhouse, pizzeria, bakery, cafe, bar, pub,
    餐馆, 餐厅, 饭店, 美食, 好吃, 吃饭, 酒吧`),
  shopping: list("shop, store, grocery, mall, 商店, 店铺, 商场, 超市, 购物"),
  sight: list("attraction, sight, sightseeing, museum, park, landmark, 景点, 门票, 游玩, 公园"),
};

/** Matches any of the words or their plurals, or what `others` matches. */
export function anyOf(words: string[], others: RegExp): RegExp {
  const forms = words.map((word) => (/^[a-z]/.test(word) ? `\\b${word.replace(/y$/, "(y|ie)")}s?\\b` : word));
  return new RegExp([...forms, others.source].join("|"), "i");
}
