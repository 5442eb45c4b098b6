import type { Database } from "../../sdk/index.ts";

export interface Tables {
  "taskfleet_sample.pois": { name: string; name_zh: string; type: string; indoors: boolean; lat: number; lon: number };
}

export const migrations = {
  "sample-pois-1": `
    create schema if not exists taskfleet_sample;

    create table taskfleet_sample.pois (
      name text primary key,
      name_zh text not null,
      type text not null,
      indoors boolean not null,
      lat float8 not null,
      lon float8 not null
    );`,
};

export async function sampleData(db: Database): Promise<void> {
  await db.query(`
    insert into taskfleet_sample.pois values
      ('Forbidden City', '故宫', 'sight', false, 39.916, 116.397),
      ('Temple of Heaven', '天坛', 'sight', false, 39.882, 116.407),
      ('National Museum of China', '中国国家博物馆', 'sight', true, 39.905, 116.401),
      ('Summer Palace', '颐和园', 'sight', false, 39.999, 116.275),
      ('Guijie food street', '簋街', 'food', true, 39.941, 116.425),
      ('Wangfujing', '王府井', 'shopping', false, 39.911, 116.411),
      ('The Bund', '外滩', 'sight', false, 31.24, 121.49),
      ('Yu Garden', '豫园', 'sight', false, 31.227, 121.492),
      ('Shanghai Museum', '上海博物馆', 'sight', true, 31.228, 121.476),
      ('Oriental Pearl Tower', '东方明珠', 'sight', true, 31.24, 121.5),
      ('Yunnan Road food street', '云南南路美食街', 'food', true, 31.228, 121.481),
      ('Nanjing Road', '南京路步行街', 'shopping', false, 31.236, 121.48),
      ('British Museum', '大英博物馆', 'sight', true, 51.519, -0.127),
      ('Tower of London', '伦敦塔', 'sight', false, 51.508, -0.076),
      ('Hyde Park', '海德公园', 'sight', false, 51.507, -0.166),
      ('National Gallery', '英国国家美术馆', 'sight', true, 51.509, -0.128),
      ('Borough Market', '博罗市场', 'food', true, 51.505, -0.091),
      ('Oxford Street', '牛津街', 'shopping', false, 51.515, -0.142),
      ('Central Park', '中央公园', 'sight', false, 40.783, -73.965),
      ('Metropolitan Museum of Art', '大都会艺术博物馆', 'sight', true, 40.779, -73.963),
      ('Brooklyn Bridge', '布鲁克林大桥', 'sight', false, 40.706, -73.997),
      ('Empire State Building', '帝国大厦', 'sight', true, 40.748, -73.986),
      ('Chelsea Market', '切尔西市场', 'food', true, 40.742, -74.006),
      ('Fifth Avenue', '第五大道', 'shopping', false, 40.76, -73.975)
    on conflict do nothing`);
}
